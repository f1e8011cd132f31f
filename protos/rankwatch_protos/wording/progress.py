"""How a rank's progress is written, in the terminal and on pages alike."""

# By the name of an Activity.
DOING = {
    "COMPUTING": "own code",
    "COLLECTIVE": "waiting",
    "LOADING": "loading",
    "REPORTING": "reporting",
    "CHECKPOINTING": "saving",
    "COMPILING": "compiling",
}


def rate_of(rate: float) -> str:
    """From so many a second, in the unit that suits it."""
    scale, unit = (3600, "h") if 0 < rate < 1 / 60 else (60, "min") if 0 < rate < 1 else (1, "s")
    return f"{rate * scale:.{int(rate * scale < 100)}f}/{unit}"
