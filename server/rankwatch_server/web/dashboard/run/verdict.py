"""What leads the page: how things stand now, or how an earlier attempt ended."""

from dataclasses import dataclass

from rankwatch_protos.v1.failure_pb2 import Failure
from rankwatch_protos.v1.run_pb2 import Attempt
from rankwatch_protos.v1.run_service_pb2 import Diagnosis, ListAttemptsRequest, ListFailuresRequest
from rankwatch_server.api.runs import RunService
from rankwatch_server.errors import NotFound
from rankwatch_server.web.calls import Calls
from rankwatch_server.web.dashboard.filters import named


@dataclass(frozen=True)
class Verdict:
    state: str
    headline: str
    failure: Failure | None
    earlier: Attempt | None = None
    """Set if it is about an attempt that is not the latest."""
    concern: str = ""
    """What is wrong with some ranks of a run that has not failed."""


def present_verdict(diagnosis: Diagnosis) -> Verdict:
    failure = diagnosis.failures[0] if diagnosis.current_failure_id else None
    return Verdict(diagnosis.state, diagnosis.headline, failure, concern=_concern(diagnosis))


def _concern(diagnosis: Diagnosis) -> str:
    if not diagnosis.HasField("well_since_time"):
        return ""
    shown = (it for it in diagnosis.findings if it.kind not in diagnosis.superseded_kinds)
    return next((it.summary for it in shown if it.ranks), "")


async def earlier_verdict(calls: Calls, run_id: str, number: int) -> Verdict:
    wanted = ListAttemptsRequest(run_id=run_id, max_number=number, page_size=1)
    attempts = (await calls.ask(RunService.ListAttempts, wanted)).attempts
    if not attempts or attempts[0].number != number:
        raise NotFound(f"attempt: nothing was heard of attempt {number}")
    its_failure = ListFailuresRequest(run_id=run_id, attempt=number, page_size=1)
    failure = next(iter((await calls.ask(RunService.ListFailures, its_failure)).failures), None)
    headline = failure.summary if failure else attempts[0].state_details
    return Verdict(named(attempts[0], "state"), headline or "no failure", failure, attempts[0])
