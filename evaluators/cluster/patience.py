"""Waiting for a cluster to have a device, but neither silently nor for ever."""

import time

from ...conf import RunError
from . import Note

SILENCE = 5.0  # Seconds, after which the user is told.


class Patience:
    def __init__(self, seconds: float, note: Note) -> None:
        self.wanted = "node with cores or GPUs"
        self._seconds, self._note = seconds, note
        self._since: float | None = None
        self._has_said = False

    def check(self, has_it: bool) -> bool:
        """Gives its argument back. Raises RunError once that has been false for too long."""
        now, limit = time.monotonic(), f"{self._seconds:g} s"
        if has_it or self._since is None:
            self._since, self._has_said = None if has_it else now, False
        elif now > self._since + self._seconds:
            raise RunError(f"The cluster has no {self.wanted}, and got none within cluster.patience, {limit}.")
        elif now > self._since + SILENCE and not self._has_said:
            self._note(f"The cluster has no {self.wanted}. Waiting for up to {limit}.")
            self._has_said = True
        return has_it
