"""Why a process died: the first rule that has an answer.

The exit status is only one witness, and most kernels withhold it. Ray's notice, the kernel's log,
the cgroup's count and a crash's stack each stand without it.
"""

from collections.abc import Callable

from rankwatch_protos.pids import describe_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_server.diagnosis.deaths import crashes, memory, status
from rankwatch_server.diagnosis.deaths.end import End, explains_an_end

__all__ = ["End", "explains_an_end", "judge_death"]


RULES: tuple[Callable[[str, End], pb.Failure | None], ...] = (
    memory.ray_memory_kill,
    memory.in_the_kernels_log,
    crashes.crashed,
    status.terminated,
    memory.counted_as_oom,
    status.signalled,
    crashes.out_of_files,
    status.exited,
    status.unknown,
)


def judge_death(who: str, end: End) -> pb.Failure:
    """For an end that is known to be no part of a clean-up."""
    failure = next(found for rule in RULES if (found := rule(who, end)) is not None)
    ended = end.exit
    if ended.HasField("exit_time"):
        failure.evidence.insert(0, _exit_evidence(end))
    failure.role, failure.node_id, failure.pid = ended.role, ended.node_id, ended.pid
    if ended.HasField("signal") and not failure.HasField("signal"):
        failure.signal, failure.signal_name = ended.signal, ended.signal_name
    if ended.HasField("exit_code") and not failure.HasField("signal"):
        failure.exit_code = ended.exit_code
    if explains_an_end(end.notice) or ended.HasField("exit_time"):
        early = explains_an_end(end.notice)
        failure.occur_time.CopyFrom(end.notice.notice_time if early else ended.exit_time)
    return failure


def _exit_evidence(end: End) -> pb.Evidence:
    ended = end.exit
    how = f"exited with code {ended.exit_code}" if ended.HasField("exit_code") else "ended"
    how = f"was ended by {ended.signal_name}" if ended.HasField("signal") else how
    return pb.Evidence(source=pb.EVIDENCE_SOURCE_PROCESS_EXIT, text=f"{describe_pid(ended)} {how}")
