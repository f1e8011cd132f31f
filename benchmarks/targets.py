"""One way to say whether a figure meets its target, and to exit with that."""

import signal
import sys
from collections.abc import Callable
from typing import NoReturn

_missed: list[str] = []


def judge(target: str, is_met: bool) -> str:
    if not is_met:
        _missed.append(target)
    return f"{target}: {'met' if is_met else 'MISSED'}"


def run(main: Callable[[], None]) -> NoReturn:
    """Exits with 1 if a target was missed. SIGTERM also ends the daemons that `main` holds."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    main()
    sys.exit(int(bool(_missed)))
