"""What is said of nodes, GPUs and checkups, in the terminal and on pages alike.

The protocols let each function take a message of the API or the SDK's dataclass for it.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

from rankwatch_protos.v1.checkup_pb2 import Checkup
from rankwatch_protos.wording.text import clean, duration, number, plural
from rankwatch_protos.wording.units import format_bytes

PRESSURE_PERCENT = 1.0
# One failure is no pattern.
REPEATED_CULPRITS = 2
CHECK_WORDS = {
    "PASSED": "ok",
    "SKIPPED": "skipped",
    "UNKNOWN": "unknown",
    "WARNED": "warning",
    "FAILED": "problem",
}


class Culprits(Protocol):
    @property
    def failure_count(self) -> int: ...

    @property
    def job_count(self) -> int: ...

    @property
    def period_seconds(self) -> float: ...


class Quarantine(Protocol):
    @property
    def automatic(self) -> bool: ...

    @property
    def created_by(self) -> str: ...


def culprits_note(culprits: Culprits) -> str:
    """Empty if there are too few to speak of."""
    if culprits.failure_count < REPEATED_CULPRITS:
        return ""
    days = plural(round(culprits.period_seconds / 86400), "day")
    return (
        f"hosted the culprit of {culprits.failure_count} failures in "
        f"{plural(culprits.job_count, 'job')} in {days}"
    )


def quarantined_by(quarantine: Quarantine) -> str:
    return "the server" if quarantine.automatic else quarantine.created_by or "a user"


def pressure_note(percent: float) -> str:
    """Empty if it is too little to speak of."""
    return f"waiting for memory {percent:.0f}% of the time" * (percent >= PRESSURE_PERCENT)


def growth_note(total_bytes: int, used_bytes: int, bytes_per_second: float) -> str:
    left = duration((total_bytes - used_bytes) / bytes_per_second)
    return f"{format_bytes(total_bytes)} of memory full in about {left}"


def is_fault_of(gpu_uuid: str, gpu_index: int | None, uuid: str, index: int | None) -> bool:
    """`uuid` and `index` are the fault's. One with neither is the driver's, and so every GPU's."""
    return uuid == gpu_uuid if uuid else index in (None, gpu_index)


def fault_label(kind: str, xid: int | None) -> str:
    """`kind`, like the other names here, is an enum's value without its prefix."""
    return _words(kind) if xid is None else f"Xid {xid}"


def reading_notes(
    state: str, throttles: Sequence[str], errors: Iterable[str], *, has_faults: bool
) -> list[str]:
    """On a GPU whose node is heard. `state` is empty if it is not known."""
    if state != "ANSWERING":
        return [] if has_faults else [_words(state) or "not read"]
    notes = [f"clock: {', '.join(map(_words, throttles))}"] * bool(throttles)
    return notes + ["its Xids can't be heard"] * any(e.startswith("Xids") for e in errors)


def is_amount(resource: str) -> bool:
    """An accelerator's type is a resource too, of which workers reserve a thousandth."""
    return not resource.startswith("accelerator_type:")


def amount_of(resource: str, amount: float) -> str:
    return format_bytes(amount) if resource == "memory" else number(amount)


def checkup_scope(checkup: Checkup) -> str:
    rays = plural(checkup.ray_node_count, "Ray node") if checkup.ray_node_count else "no Ray"
    if checkup.local:
        return f"only this machine ({clean(', '.join(checkup.hostnames))}, with {rays})"
    if not checkup.hostnames:
        return "no node"
    return f"{plural(len(checkup.hostnames), 'node')} with {rays}"


def checkup_total(checkup: Checkup) -> str:
    problems = sum(finding.fails_job for finding in checkup.findings)
    warnings = len(checkup.findings) - problems
    counts = [f"{plural(problems, 'problem')} that would fail a job"] if problems else []
    counts += [plural(warnings, "warning")] if warnings else []
    total = ", and ".join(counts) or "no problem found"
    if unknown := sum(bool(check.blind_spots) for check in checkup.checks):
        total += f"; {plural(unknown, 'check')} could not be made in full"
    return total


def _words(name: str) -> str:
    return name.lower().replace("_", " ").replace("ecc", "ECC").replace("nvlink", "NVLink")
