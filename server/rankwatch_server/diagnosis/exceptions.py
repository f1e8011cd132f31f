"""What an exception says. Its type and errno decide; wording counts only for the generic types
that libraries raise, in their own spelling."""

import re

from rankwatch_protos.v1 import failure_pb2 as pb
from rankwatch_protos.v1.process_pb2 import ExceptionInfo
from rankwatch_server.diagnosis.signs.distributed import LOST_PEER, TIMED_OUT
from rankwatch_server.diagnosis.signs.matching import Found, is_a, is_generic, signs_of_exception
from rankwatch_server.diagnosis.signs.model import Sign, Weight, fill_all

__all__ = [
    "headline",
    "is_a",
    "is_surely_users",
    "judge_exception",
    "lost_a_peer",
    "one_line",
    "own_code",
    "recognise",
    "timed_out",
]

SUMMARY_CHARACTERS = 200
# For errors whose own words hide what happened.
PLAINLY = {
    pb.CAUSE_DISK_FULL: "ran out of disk space:",
    pb.CAUSE_GPU_OUT_OF_MEMORY: "ran out of GPU memory:",
    pb.CAUSE_LIMIT_REACHED: "reached a limit of the system:",
    pb.CAUSE_RENDEZVOUS: "could not set up the process group:",
    pb.CAUSE_SHM_EXHAUSTED: "ran out of /dev/shm:",
    pb.CAUSE_STORAGE: "could not use its storage:",
}
FRAME = re.compile(r'^ *File "([^"\n]+)", line (\d+), in (.+)$', re.MULTILINE)
LIBRARY = re.compile(r"(site|dist)-packages[/\\]|[/\\]lib[/\\]python\d|^<|rankwatch_hook")
FROM_CHILD = re.compile(r"Caught \w+ in (DataLoader worker process|pin memory thread)")
UNPACKED_FOLDER = re.compile(r"^.*/working_dir_files/[^/]+/")
REMEMBERED_ERRORS = 1 << 16

_peer_signs: dict[tuple[int, int], Sign | None] = {}


def recognise(error: ExceptionInfo) -> Found | None:
    """The heaviest sign in it or in what it was raised from. None for the user's own error."""
    if not error.type:
        return None
    chain = [signs_of_exception(link)[:1] for link in (error, *error.causes)]
    best = max((found for link in chain for found in link), key=_weight, default=None)
    # What only reports a failure, or follows one, does not outrank an ordinary error behind it.
    return None if best and best.sign.weight <= Weight.DEATH and not chain[-1] else best


def lost_a_peer(error: ExceptionInfo) -> bool:
    """Whether it is what a collective raises when another rank has gone."""
    return _peer_sign(error) is LOST_PEER


def timed_out(error: ExceptionInfo) -> bool:
    """Whether it is what a collective raises when another rank does not arrive."""
    return _peer_sign(error) is TIMED_OUT


def judge_exception(who: str, error: ExceptionInfo) -> pb.Failure:
    place = own_code(error)
    failure = pb.Failure(
        cause=pb.CAUSE_USER_EXCEPTION,
        confidence=pb.CONFIDENCE_HIGH,
        summary=f"{who} raised {one_line(error)}",
        exception_type=error.type,
        traceback=error.traceback,
    )
    if found := recognise(error):
        failure.cause, failure.confidence = found.sign.cause, found.sign.confidence
        failure.summary = headline(who, failure.cause, error)
        failure.advice.extend(fill_all(found.sign.advice, found.figures))
        failure.blind_spots.extend(filter(None, [found.sign.blind_spot]))
    else:
        failure.advice.append(f"start at {place}" if place else "read the traceback")
    if place or error.traceback:
        where = f" at {place}" if place else ", with no frame of the job's own code"
        failure.evidence.add(source=pb.EVIDENCE_SOURCE_EXCEPTION, text=error.type + where)
    else:
        failure.evidence.add(
            source=pb.EVIDENCE_SOURCE_EXCEPTION, text=f"{error.type}, with no traceback"
        )
    for cause in error.causes:
        failure.evidence.add(
            source=pb.EVIDENCE_SOURCE_EXCEPTION, text=f"raised from {one_line(cause)}"
        )
    return failure


def is_surely_users(error: ExceptionInfo) -> bool:
    """Whether an error that shows no sign can't be a library's trouble in an unknown spelling."""
    start = max(0, error.traceback.rfind('File "')) if is_generic(error) else 0
    return bool(own_code(ExceptionInfo(traceback=error.traceback[start:])))


def headline(who: str, cause: pb.Cause.ValueType, error: ExceptionInfo) -> str:
    return f"{who} {PLAINLY.get(cause, 'raised')} {one_line(error)}"


def one_line(error: ExceptionInfo) -> str:
    name = error.type.rpartition(".")[2]
    line = error.message.strip().partition("\n")[0]
    # A DataLoader raises its child's error anew, with the child's traceback as the message.
    if FROM_CHILD.match(line) and (own := error.message.rpartition(f"{name}: "))[1]:
        line = own[2].strip().partition("\n")[0]
    if len(line) > SUMMARY_CHARACTERS:
        line = f"{line[:SUMMARY_CHARACTERS]}..."
    return f"{name}: {line}" if line else name


def own_code(error: ExceptionInfo) -> str:
    """The innermost frame that is in no installed library, such as "train.py:12 in loop"."""
    for file, line, function in reversed(FRAME.findall(error.traceback)):
        if not LIBRARY.search(file) and not file.endswith((".pyx", ".pxi")):
            return f"{UNPACKED_FOLDER.sub('', file)}:{line} in {function}"
    return ""


def _peer_sign(error: ExceptionInfo) -> Sign | None:
    """Several rules ask this of every rank at each look, so a text is searched only once."""
    if not error.type:
        return None
    body = error.SerializeToString()
    key = len(body), hash(body)
    try:
        return _peer_signs[key]
    except KeyError:
        if len(_peer_signs) >= REMEMBERED_ERRORS:
            _peer_signs.clear()
        return _peer_signs.setdefault(key, _find_peer_sign(error))


def _find_peer_sign(error: ExceptionInfo) -> Sign | None:
    found = recognise(error)
    if found is not None and found.sign is TIMED_OUT:
        return TIMED_OUT
    if found is None or found.sign.weight >= Weight.CAUSE:
        return None
    # An OSError of the user's own socket or pipe has the same words.
    links = (link for link in (error, *error.causes) if not is_a(link, "OSError"))
    is_lost = any(each.sign is LOST_PEER for link in links for each in signs_of_exception(link))
    return LOST_PEER if is_lost else None


def _weight(found: Found) -> Weight:
    return found.sign.weight
