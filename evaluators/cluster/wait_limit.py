"""Waiting for a device, but neither silently nor for ever."""

import time

from ...conf import ClusterConfig, RunError
from .interface import Note

SILENCE = 5.0  # Seconds, after which the user is told.
LEAST_OPENING_SECONDS = 60.0


class NoDevice(RunError):
    """None came in time. Other runs may have held them all."""


class WaitLimit:
    def __init__(self, seconds: float, note: Note) -> None:
        self.wanted = "node with cores or GPUs"
        self._seconds, self._note = seconds, note
        self._since: float | None = None
        self._has_said = False

    @property
    def is_overdue(self) -> bool:
        return self._since is not None and time.monotonic() > self._since + SILENCE

    def check(self, has_it: bool) -> bool:
        """Gives its argument back. Raises NoDevice once that has been false for too long."""
        now, limit = time.monotonic(), f"{self._seconds:g} s"
        if has_it or self._since is None:
            self._since, self._has_said = None if has_it else now, False
        elif now > self._since + self._seconds:
            raise NoDevice(f"The cluster has no {self.wanted}, and got none within cluster.patience, {limit}.")
        elif self.is_overdue and not self._has_said:
            self._note(f"The cluster has no {self.wanted}. Asking its autoscaler, and waiting for up to {limit}.")
            self._has_said = True
        return has_it


def opening_seconds(config: ClusterConfig) -> float:
    """For a device to start and draw the task's trials."""
    return max(LEAST_OPENING_SECONDS, config.patience)


def too_slow_to_open(config: ClusterConfig) -> str:
    return f"It was not ready within {opening_seconds(config):g} s. If it is only slow or busy, raise cluster.patience."
