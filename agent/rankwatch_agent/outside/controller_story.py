"""What a controller's log says of its run, as journal entries. No I/O.

Ray Train logs each request for workers, where they landed, and each failure. Of a success it logs
only that the workers were shut down, at a level that older versions leave out.
"""

import re
from collections.abc import Iterator

from rankwatch_agent.journal_reader import MOST_RANKS
from rankwatch_agent.outside.lines import Line
from rankwatch_agent.outside.tracebacks import START, cut, has_frames, parse_traceback
from rankwatch_protos.v1 import journal_pb2 as pb
from rankwatch_protos.v1.job_pb2 import Resources
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_protos.v1.run_pb2 import Worker

RUN_ID = re.compile(r"PlacementGroupCleaner launched for run_id=([0-9a-f]{32})")
REQUEST = re.compile(r"Attempting to start training worker group of size (\d{1,7}) (.{0,4000})")
AMOUNT = re.compile(r"'([^']{1,200})': (\d{1,15}(?:\.\d{1,20})?)[,}]")
STARTED = "Started training worker group of size "
PLACE = re.compile(
    r"^- \(ip=([\w.:%-]{1,64}), pid=(\d{1,9})\) "
    r"world_rank=(\d{1,7}), local_rank=(\d{1,7}), node_rank=(\d{1,7})$",
    re.MULTILINE,
)
DECISION = re.compile(r"\[FailurePolicy\] (?:Decision: )?(?:FailureDecision\.)?(RETRY|RAISE)")
SNIPPET = re.compile(r"^\[Rank ([\d,]+) Error Snippet\]:\n", re.MULTILINE)
SHUT_DOWN = "Worker group shutdown successful."
# These fail a run whose workers have all returned.
SHUTDOWN_FAILED = (
    "Error shutting down worker group.",
    "Exception raised in callback hook 'before_controller_shutdown'",
)
RESIZING = "Detected changes in the cluster resources. Deciding to resize"
UNHEALTHY = ("Restarting the worker group to diagnose", "Evicting nodes ")
REPLACING = "Replacing failing replica groups"
STILL_WAITING = "The worker group startup timed out"
OF_CONTROLLER = "Training failed due to controller error:\n"
PREEMPTED = "Training was interrupted by node preemption"
MOST_RANKS_NAMED = 1024


class ControllerStory:
    def __init__(self) -> None:
        self.run_id = ""
        self.attempt = 0
        self._request = pb.AttemptRequested()
        self._ranks: set[int] = set()
        self._attempt_open = False
        self._ending = pb.OUTCOME_UNSPECIFIED
        self._logs_success = False
        self._in_doubt = False
        """The log may hide a failure."""

    def take(self, line: Line) -> list[pb.JournalEntry]:
        return self._stamped(self._entries(line), line.nanoseconds)

    def conclude(self, nanoseconds: int, *, watched: bool) -> list[pb.JournalEntry]:
        """For the controller's end. With no entry, it is sure that the run was cut short."""
        if (
            self._ending
            or not self.attempt
            or (watched and self._logs_success and not self._in_doubt)
        ):
            return []
        return self._stamped(self._end(pb.Ending(outcome=pb.OUTCOME_UNKNOWN), True), nanoseconds)

    def _stamped(self, entries: Iterator[pb.JournalEntry], at: int) -> list[pb.JournalEntry]:
        found = list(entries)
        for entry in found:
            entry.attempt = self.attempt
            entry.entry_time.FromNanoseconds(at)
        return found

    def _entries(self, line: Line) -> Iterator[pb.JournalEntry]:
        text, level = line.text("message"), line.name("levelname")
        self._logs_success |= level == "DEBUG"
        if match := RUN_ID.match(text):
            self.run_id = self.run_id or match[1]
        elif (match := REQUEST.match(text)) and int(match[1]) <= MOST_RANKS:
            yield self._requested(int(match[1]), match[2])
        elif text.startswith(STARTED) and self._attempt_open:
            yield from self._placed(text)
        elif match := DECISION.match(text):
            yield from self._failed(text.partition("Error: ")[2], is_final=match[1] == "RAISE")
        elif text.startswith(UNHEALTHY):
            yield from self._failed(text, is_final=False)
        elif text.startswith(SHUTDOWN_FAILED) and self._ending != pb.OUTCOME_FAILED:
            error = parse_traceback(line.text("exc_text") or text)
            yield from self._end(pb.Ending(outcome=pb.OUTCOME_FAILED, exception=error), True)
        elif text.startswith(RESIZING):
            yield from self._end(pb.Ending(outcome=pb.OUTCOME_RESIZED), False)
        elif text == SHUT_DOWN and self._attempt_open and self._ranks and not self._in_doubt:
            yield from self._end(pb.Ending(outcome=pb.OUTCOME_SUCCEEDED), True)
        elif not line.fields or level in ("ERROR", "CRITICAL") or text.startswith(REPLACING):
            self._in_doubt = True

    def _requested(self, size: int, resources: str) -> pb.JournalEntry:
        # Ray asks again each minute while it waits for resources. That is still one attempt.
        if self._ranks or not self._attempt_open:
            self.attempt += 1
        self._attempt_open, self._ranks = True, set()
        self._ending, self._in_doubt = pb.OUTCOME_UNSPECIFIED, False
        custom = {name: float(amount) for name, amount in AMOUNT.findall(resources)}
        each = Resources(
            cpus=custom.pop("CPU", 0),
            gpus=custom.pop("GPU", 0),
            memory_bytes=int(custom.pop("memory", 0)),
            custom=custom,
        )
        self._request = pb.AttemptRequested(world_size=size, resources_per_worker=each)
        return pb.JournalEntry(attempt_requested=self._request)

    def _placed(self, text: str) -> Iterator[pb.JournalEntry]:
        for ip, *numbers in PLACE.findall(text):
            pid, rank, local_rank, node_rank = map(int, numbers)
            if rank < self._request.world_size and rank not in self._ranks:
                self._ranks.add(rank)
                worker = Worker(world_rank=rank, local_rank=local_rank, node_rank=node_rank)
                worker.pid, worker.node_ip = pid, ip
                worker.requested.CopyFrom(self._request.resources_per_worker)
                yield pb.JournalEntry(worker_placed=worker)
        yield pb.JournalEntry(attempt_running=pb.AttemptRunning())

    def _failed(self, text: str, *, is_final: bool) -> Iterator[pb.JournalEntry]:
        if not is_final and text.startswith(OF_CONTROLLER + STILL_WAITING):
            return
        _, *parts = SNIPPET.split(text)
        unnamed = set(self._ranks)
        for ranks, snippet in zip(parts[::2], parts[1::2], strict=True):
            named = {int(rank) for rank in ranks.split(",") if 0 < len(rank) < 8} & unnamed
            failure = _rank_failure(snippet)
            for rank in sorted(named)[: MOST_RANKS_NAMED - len(self._ranks) + len(unnamed)]:
                unnamed.remove(rank)
                failure.world_rank = rank
                yield pb.JournalEntry(rank_failed=failure)
        yield from self._end(pb.Ending(outcome=pb.OUTCOME_FAILED, exception=_error(text)), is_final)

    def _end(self, ending: pb.Ending, of_run_too: bool) -> Iterator[pb.JournalEntry]:
        if of_run_too:
            self._ending = ending.outcome
            yield pb.JournalEntry(run_ended=ending)
        if self._attempt_open:
            self._attempt_open = False
            yield pb.JournalEntry(attempt_ended=ending)


def _rank_failure(snippet: str) -> pb.RankFailed:
    if snippet.startswith(START):
        return pb.RankFailed(raised=True, exception=parse_traceback(snippet))
    # Ray's reason follows a description of the worker.
    reason = snippet.partition("\n)\n")[2].strip() or snippet
    error = ExceptionInfo(type="ray.train.WorkerHealthCheckFailedError", message=cut(reason))
    return pb.RankFailed(exception=error)


def _error(text: str) -> ExceptionInfo:
    kind = "PreemptionError" if text.startswith(PREEMPTED) else "WorkerGroupError"
    if text.startswith(OF_CONTROLLER):
        kind, text = "ControllerError", text.removeprefix(OF_CONTROLLER)
        if has_frames(text):
            return parse_traceback(text)
    return ExceptionInfo(
        type=f"ray.train.{kind}", base_types=["ray.train.TrainingFailedError"], message=cut(text)
    )
