"""Deaths in native code."""

import re

from rankwatch_protos.pids import node_pid
from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import (
    ExceptionInfo,
)
from rankwatch_server.diagnosis.deaths.crash_report import (
    CRASH_SIGNALS,
    Crash,
    find_crash,
    own_lines,
)
from rankwatch_server.diagnosis.deaths.end import LAST_LINES, End, judge_last_words
from rankwatch_server.diagnosis.exceptions import own_code
from rankwatch_server.diagnosis.figures.limits import is_out_of_files
from rankwatch_server.diagnosis.figures.space import is_full

# With no file left to open, Ray's handling of an error recurses until the stack overflows.
NO_FILES = re.compile(r"RAW: \S+ errno=24\s*\Z")


def crashed(who: str, end: End) -> pb.Failure | None:
    crash = find_crash(end.scene.log_tail, end.exit.pid)
    name = end.exit.signal_name if end.has_status else crash.signal_name if crash else ""
    if name not in CRASH_SIGNALS:
        return None
    crash = crash or Crash(name, "", "", "\n".join(own_lines(end.scene.log_tail)[-LAST_LINES:]))
    place = own_code(ExceptionInfo(traceback=crash.traceback))
    failure = pb.Failure(
        cause=pb.CAUSE_NATIVE_CRASH,
        confidence=pb.CONFIDENCE_HIGH,
        summary=f"{who} crashed in native code with {name}"
        + f", called from {place}" * bool(place),
        advice=[_crash_advice(name, place)],
    )
    if name == "SIGBUS" and is_full(end.scene.shm):
        failure.cause = pb.CAUSE_SHM_EXHAUSTED
        failure.summary = f"{who} died of SIGBUS, because /dev/shm was full"
    elif is_out_of_files(end.scene) or NO_FILES.search(crash.last_words):
        failure.cause = pb.CAUSE_LIMIT_REACHED
        failure.summary = f"{who} ran out of open files, and then crashed with {name}"
        failure.advice[:] = ["close files, or raise `ulimit -n` before `ray start`"]
    elif name in ("SIGABRT", "SIGBUS") and (said := judge_last_words(who, crash.last_words)):
        failure = said
    elif not end.scene.HasField("log_tail"):
        failure.confidence = pb.CONFIDENCE_MEDIUM
        failure.blind_spots.append("its last words, which could name a deeper cause")
    failure.signal, failure.signal_name = CRASH_SIGNALS[name], name
    failure.traceback = crash.traceback
    if not end.has_status or crash.native_function:
        inside = f" in {crash.native_function}" * bool(crash.native_function)
        failure.evidence.add(
            source=pb.EVIDENCE_SOURCE_LOG, text=f"its log ends with {name}{inside}"
        )
    for line in end.scene.kernel_log.splitlines():
        if f"[{node_pid(end.exit)}]" in line:
            failure.evidence.add(source=pb.EVIDENCE_SOURCE_KERNEL, text=f"the kernel says: {line}")
    return failure


def out_of_files(who: str, end: End) -> pb.Failure | None:
    if not (is_out_of_files(end.scene) or NO_FILES.search(end.scene.log_tail)):
        return None
    return pb.Failure(
        cause=pb.CAUSE_LIMIT_REACHED,
        confidence=pb.CONFIDENCE_MEDIUM,
        summary=f"{who} ran out of open files, and then died",
        advice=["close files, or raise `ulimit -n` before `ray start`"],
    )


def _crash_advice(signal_name: str, place: str) -> str:
    if signal_name == "SIGILL":
        return "a library was built for a newer processor than this node's; install another build"
    start = f"start at {place}" if place else "read the stack at the end of its log"
    if signal_name == "SIGABRT":
        return f"something called abort(): {start}, and read what it logged just before"
    return f"{start}, and check that the extension there was built for this torch and CUDA"
