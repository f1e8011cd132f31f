"""Opens and closes findings, and keeps those that were open at the end."""

import time
from collections.abc import Collection, Mapping

from rankwatch_protos.v1.failure_pb2 import FINDING_KIND_MEMORY_PRESSURE, Finding, FindingKind
from rankwatch_protos.v1.journal_pb2 import UnseenRun
from rankwatch_protos.v1.node_pb2 import Node
from rankwatch_protos.v1.records_pb2 import JobRecord, RunRecord
from rankwatch_server.diagnosis.dossier import Dossier, ends_in
from rankwatch_server.diagnosis.findings import KINDS, find
from rankwatch_server.diagnosis.pressure import find_pressure, runs_out_within
from rankwatch_server.diagnosis.unseen import find_unseen
from rankwatch_server.tracking import job_state, run_state
from rankwatch_server.tracking.family import Family

# With less time left, a pressure is worded anew at each look.
URGENT_SECONDS = 600.0


def derive_run_findings(record: RunRecord, dossier: Dossier) -> None:
    set_findings(record, KINDS, find(dossier.case()))


def note_unseen_run(record: JobRecord, run: UnseenRun) -> None:
    finding = find_unseen(run)
    set_findings(record, [finding.kind], [finding])


def set_findings(
    record: JobRecord | RunRecord, kinds: Collection[FindingKind.ValueType], found: list[Finding]
) -> bool:
    """Replaces the findings of these kinds, and returns whether that changed anything.

    There may be one for each kind and node.
    """
    others = [finding for finding in record.findings if finding.kind not in kinds]
    wanted = sorted([*others, *found], key=lambda finding: finding.kind)
    if wanted == list(record.findings):
        return False
    del record.findings[:]
    record.findings.extend(wanted)
    return True


def derive_pressure(family: Family, nodes: Mapping[str, Node]) -> None:
    """It is the job's where there is one, since a driver can run out of memory before any run."""
    latest = next(reversed(family.runs.values()), None)
    record = family.job or (latest.record if latest else None)
    if (
        record is None
        or not family.is_open
        or (family.job and family.job.job.state in job_state.ENDED)
    ):
        return
    dossier = latest.dossier(family.job, nodes) if latest else Dossier(family.job, nodes=nodes)
    case = dossier.case()
    job, run = case.job.job, case.run.run
    has_ended = (
        run.state in run_state.ENDED
        or ends_in(run, family.failures.values())
        or job.driver.HasField("exit")
        or job.id in family.failures
    )
    before = {f.node_id: f for f in record.findings if f.kind == FINDING_KIND_MEMORY_PRESSURE}
    current = {finding.node_id: finding for finding in find_pressure(case)}
    if not family.pressure.take(current, time.monotonic()):
        for node in current.keys() & before.keys():
            is_urgent = runs_out_within(nodes[node], URGENT_SECONDS)
            if current[node].ranks == before[node].ranks and not is_urgent:
                current[node] = before[node]
    lingering = {node: finding for node, finding in before.items() if node in family.pressure.nodes}
    pressure = current | before if has_ended else lingering | current
    found = [pressure[node] for node in sorted(pressure)]
    set_findings(record, [FINDING_KIND_MEMORY_PRESSURE], found)
