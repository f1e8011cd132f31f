"""How sizes are written, in the server's messages and in the CLI alike."""

MIB, GIB = 1 << 20, 1 << 30
UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


def format_bytes(count: float) -> str:
    """Gives "512 B", "1.5 GiB" or "320 GiB"."""
    power = 0
    while count >= 1023.5 and power < len(UNITS) - 1:
        count /= 1024
        power += 1
    digits = f"{count:.1f}".removesuffix(".0") if count < 100 else f"{count:.0f}"
    return f"{digits} {UNITS[power]}"
