"""Weighs what a log showed: the root cause, its culprits and victims, and the findings."""

import re
from collections import Counter
from collections.abc import Iterable

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import PROCESS_ROLE_CHILD
from rankwatch_protos.v1.run_service_pb2 import Diagnosis
from rankwatch_protos.wording.ranks import name_ranks
from rankwatch_server.diagnosis.exceptions import is_surely_users, judge_exception
from rankwatch_server.diagnosis.saved_log.children import child_summary, dead_children
from rankwatch_server.diagnosis.saved_log.lines import Process
from rankwatch_server.diagnosis.saved_log.scanner import Scanner
from rankwatch_server.diagnosis.saved_log.sightings import Attempt, Sighting
from rankwatch_server.diagnosis.signs.distributed import TIMED_OUT
from rankwatch_server.diagnosis.signs.model import Weight, fill, fill_all

# An error followed by this many lines, and then by another failure, did not end the job.
SURVIVED_LINES = 2000
MOST_QUOTES = 4
# Some workers die because of these, and print nothing about it.
FROM_OUTSIDE = (
    pb.CAUSE_OOM_KILLED,
    pb.CAUSE_RAY_MEMORY_KILL,
    pb.CAUSE_NODE_LOST,
    pb.CAUSE_PREEMPTED,
)
HEARSAY = (
    pb.CAUSE_RAY_MEMORY_KILL,
    pb.CAUSE_NODE_LOST,
    pb.CAUSE_PREEMPTED,
    pb.CAUSE_CONTROL_PLANE_LOST,
)
WHICH_RANK_HUNG = (
    "which rank the others waited for: `rankwatch why` names it for a job that rankwatch watches"
)
FLOOD = "the figures in a flood of errors that differ only in their numbers, after its start"
FOLDED_BY_RAY = "some ranks, since Ray folded lines that repeat: RAY_DEDUP_LOGS=0 prints them all"


def conclude(scanner: Scanner) -> Diagnosis:
    diagnosis = Diagnosis()
    counts: Counter[str] = Counter()
    for attempt in reversed(scanner.attempts):
        if (failure := judge_attempt(attempt)) is None:
            continue
        counts[failure.summary] += 1
        if counts[failure.summary] == 1:
            if attempt is not scanner.attempts[-1] and not diagnosis.failures:
                _quote(failure, "the workers were then started again, and no later failure shows")
            failure.blind_spots.extend([FLOOD] * scanner.repeats.found)
            diagnosis.failures.append(failure)
    for failure in diagnosis.failures:
        if counts[failure.summary] > 1:
            _quote(failure, f"{counts[failure.summary]} attempts failed in this way")
    if left_out := scanner.attempts_left_out:
        diagnosis.failures[0].blind_spots.append(
            f"{left_out} earlier failed attempt{'s' * (left_out > 1)}, left out: "
            f"only the last {counts.total()} are kept"
        )
    signs = {each.sign for attempt in scanner.attempts for each in attempt.sightings.values()}
    for hint, sighting in scanner.hints.items():
        # A run that failed has no metrics either.
        is_moot = hint.kind == pb.FINDING_KIND_NO_METRICS_REPORTED and diagnosis.failures
        is_known = any(finding.kind == hint.kind for finding in diagnosis.findings)
        if is_moot or is_known or (hint.beside and hint.beside not in signs):
            continue
        finding = diagnosis.findings.add(
            kind=hint.kind,
            ranks=_ranks(sighting.processes),
            summary=fill(hint.what, sighting.figures),
            advice=fill_all(hint.advice, sighting.figures),
        )
        _quote(finding, f"line {sighting.number}: {sighting.quote}")
    return diagnosis


def judge_attempt(attempt: Attempt, who: str = "") -> pb.Failure | None:
    sightings = sorted(attempt.sightings.values(), key=lambda each: each.number)
    if not sightings:
        return None
    if attempt.has_workers:
        # The autoscaler's complaints about one job appear in the logs of all.
        sightings = [s for s in sightings if s.cause != pb.CAUSE_UNSCHEDULABLE] or sightings
    seen = {s: [attempt.roster.complete(p) for p in s.processes] for s in sightings}
    root = _root(sightings, seen)
    others = [each for each in sightings if each is not root]
    alike = [s for s in others if root.sign and s.sign and s.sign.cause == root.sign.cause]
    alike = [each for each in alike if each.weight > Weight.CLEANUP]
    culprits = _culprits(root, sightings, seen)
    is_victim = root.sign is TIMED_OUT or root.weight is Weight.VICTIM
    children = {} if who or is_victim else dead_children(root, culprits, attempt)
    culprits = list(children) or culprits
    name = who or _name(seen[root] if is_victim else culprits)
    failure = _describe(root, name)
    if children:
        is_named = any(parent.rank is not None or parent.pid is not None for parent in children)
        failure.summary = child_summary(root, name if is_named else "") or failure.summary
        failure.role = PROCESS_ROLE_CHILD
    elif is_victim and root.sign and not who:
        # "Raised" would read as blame.
        failure.summary = fill(root.sign.what, root.figures | {"who": name}) or failure.summary
    if root.sign is TIMED_OUT and culprits and not who:
        failure.summary = f"{_name(culprits)} did not arrive at a collective in time"
    for each in alike[:1]:
        assert each.sign
        advice = fill_all(each.sign.advice, each.figures)
        failure.advice.extend(line for line in advice if line not in failure.advice)

    failure.culprit_ranks.extend(_ranks(culprits))
    hit = (s for s in sightings if s.weight <= Weight.CLEANUP or s.sign is TIMED_OUT)
    victims = _ranks(process for each in hit for process in seen[each])
    failure.victim_ranks.extend(sorted(set(victims) - set(failure.culprit_ranks)))
    if culprits:
        first = min(culprits, key=lambda p: (p.rank is None, p.rank, p.pid is None))
        failure.hostname = first.host
        if (pid := children.get(first, first.pid)) is not None:
            failure.pid = pid
    failure.hostname = failure.hostname or root.figures.get("host", "")

    telling = [each for each in others if each.weight > Weight.WRAPPER]
    telling.sort(key=lambda each: (each not in alike, -each.weight))
    judged = list(failure.evidence)
    del failure.evidence[:]
    for each in [root, *telling][:MOST_QUOTES]:
        # Ray's job message and a tail of output have no line numbers that a reader could use.
        _quote(failure, each.quote if who else f"line {each.number}: {each.quote}")
    if failure.traceback:
        failure.evidence.extend(judged)
    if root.sign is TIMED_OUT and not culprits and not who:
        failure.blind_spots.append(WHICH_RANK_HUNG)
    if root.repeated:
        failure.blind_spots.append(FOLDED_BY_RAY)
    return failure


def _root(sightings: list[Sighting], seen: dict[Sighting, list[Process]]) -> Sighting:
    """The heaviest, and of those the first."""
    last = max((s.number for s in sightings if s.weight >= Weight.CLEANUP), default=0)
    current = [s for s in sightings if s.sign or last - s.last_number < SURVIVED_LINES]
    root = max(current or sightings, key=lambda each: each.weight)
    if root.sign is TIMED_OUT or (root.weight is Weight.CLEANUP and root.cause == pb.CAUSE_KILLED):
        # Both follow from the death of another process.
        for each in sightings[: sightings.index(root)]:
            if each.weight is Weight.DEATH:
                dead, later = seen[each][:1], seen[root]
                if dead and later and all(_differ(dead[0], other) for other in later):
                    return each
    return root


def _differ(one: Process, other: Process) -> bool:
    if one.rank is not None and other.rank is not None:
        return one.rank != other.rank
    return one.pid is not None and other.pid is not None and one.pid != other.pid


def _culprits(
    root: Sighting, sightings: list[Sighting], seen: dict[Sighting, list[Process]]
) -> list[Process]:
    if root.sign is TIMED_OUT:
        return [Process(int(n)) for n in re.findall(r"\d{1,7}", root.figures.get("absent", ""))]
    if root.weight <= Weight.VICTIM:
        return []
    if root.cause == pb.CAUSE_CONTROL_PLANE_LOST:
        return []
    own = seen[root]
    if not own and root.cause in FROM_OUTSIDE:
        return [p for each in sightings if each.weight is Weight.DEATH for p in seen[each]]
    return own


def _describe(root: Sighting, who: str) -> pb.Failure:
    sign = root.sign
    # The traceback of these is that of whoever heard the news.
    if root.error and root.cause not in (*HEARSAY, pb.CAUSE_UNKNOWN):
        failure = judge_exception(who, root.error)
        if sign is None and not is_surely_users(root.error):
            failure.confidence = pb.CONFIDENCE_MEDIUM
        if sign is None and not root.error.traceback:
            failure.advice[:] = ["find its traceback in the whole output of that process"]
        return failure
    assert sign
    return pb.Failure(
        cause=sign.cause,
        confidence=sign.confidence,
        summary=fill(sign.what, root.figures | {"who": who}),
        advice=fill_all(sign.advice, root.figures),
        blind_spots=filter(None, [sign.blind_spot]),
        traceback="\n".join(["Stack (most recent call first):", *root.stack]) if root.stack else "",
    )


def _name(processes: list[Process]) -> str:
    if ranks := _ranks(processes):
        return name_ranks(ranks)
    pids = {process.pid for process in processes} - {None}
    if len(pids) > 1:
        return f"{len(pids)} processes"
    return f"process {pids.pop()}" if pids else "a process"


def _ranks(processes: Iterable[Process]) -> list[int]:
    return sorted({process.rank for process in processes if process.rank is not None})


def _quote(target: pb.Failure | pb.Finding, text: str) -> None:
    target.evidence.add(source=pb.EVIDENCE_SOURCE_LOG, text=text)
