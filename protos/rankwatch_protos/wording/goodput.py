"""The names of the parts of a run's time, in the terminal and on pages alike."""

PARTS = ("training", "pending", "starting", "stalled", "checkpointing", "redone", "unknown")


def goodput_parts(goodput: object) -> dict[str, float]:
    """The seconds of each, from a Goodput of the protos or of the SDK."""
    return {name: getattr(goodput, f"{name}_seconds") for name in PARTS}
