"""Where a family's memory has lately been running out, and when to word that anew."""

from collections.abc import Iterable

# A large process frees its memory for seconds before it is seen to be dead.
LAPSE_SECONDS = 10.0
# Each new wording is stored, and takes memory until the job ends. So the figures of a pressure that
# lasts are renewed ever more rarely.
REWORD_SHARE_OF_AGE = 1 / 60
LONGEST_REWORD_SECONDS = 60.0


class Pressure:
    def __init__(self) -> None:
        self.nodes: dict[str, float] = {}
        """With when each was last seen to be pressed."""
        self._since = self._worded_at = 0.0

    def take(self, pressed: Iterable[str], moment: float) -> bool:
        """Given the nodes that are pressed now. Returns whether a new wording is due."""
        if not self.nodes:
            self._since = moment
        seen = self.nodes | dict.fromkeys(pressed, moment)
        self.nodes = {node: at for node, at in seen.items() if moment - at < LAPSE_SECONDS}
        gap = min(REWORD_SHARE_OF_AGE * (moment - self._since), LONGEST_REWORD_SECONDS)
        if is_due := moment - self._worded_at >= gap:
            self._worded_at = moment
        return is_due
