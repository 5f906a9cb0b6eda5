"""Saying what is going on whenever nothing has been said for a while."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Self

LONGEST_SILENCE = 7.0  # Seconds. Users are promised ten, on a busy machine too.


class Heartbeat:
    """While it is entered, a thread of its own gives `say` the stage and how long that has taken."""

    def __init__(self, say: Callable[[str], None], stage: str, seconds: float | None = None) -> None:
        """`seconds` of silence come before each beat."""
        self._say, self._seconds = say, seconds or LONGEST_SILENCE
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        self.stage(stage)
        self.postpone()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._thread.join()

    def stage(self, text: str) -> None:
        """Another stage begins. `detail` may then be set to how far it has got."""
        self._stage, self.detail, self._began = text, "", time.monotonic()

    def postpone(self) -> None:
        """Something else has been said."""
        self._due = time.monotonic() + self._seconds

    @property
    def line(self) -> str:
        return f"{self._stage} ({elapsed(time.monotonic() - self._began)}){self.detail and ': '}{self.detail}"

    def _beat(self) -> None:
        while not self._has_ended.wait(self._due - time.monotonic()):
            if time.monotonic() >= self._due:
                self.postpone()
                with contextlib.suppress(OSError):  # Nobody is listening, which does not stop the work.
                    self._say(self.line)


def elapsed(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{rest} s" if not minutes else f"{minutes} min {rest} s" if minutes < 60 else f"{minutes / 60:.1f} h"
