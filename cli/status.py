"""What a command is doing, on stderr: a status line on a terminal, and elsewhere a plain line after each silence."""

import contextlib
import sys
import threading
from collections.abc import Generator
from typing import Any, TextIO

from rich.control import Control, ControlType
from rich.text import Text

from ..search.heartbeat import Heartbeat
from .terminal import console, one_line

REDRAW_SECONDS = 1.0  # Drawing takes a core for a moment, so it is done seldom.
_ERASE = Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))


class _Status:
    """All that Python prints passes through `write`, so that the status never lands in the middle of it."""

    def __init__(self, stage: str) -> None:
        self._console, self._lock = console(stderr=True), threading.RLock()
        self._console.file = sys.stderr
        self._redraws = sys.stderr.isatty() and not self._console.is_dumb_terminal
        self._is_drawn = self._is_in_a_line = False
        self.heartbeat = Heartbeat(self.show, stage, REDRAW_SECONDS if self._redraws else None)

    def show(self, line: str) -> None:
        with self._lock:
            if not self._redraws:
                self._console.print(one_line(line))
            elif not self._is_in_a_line:
                self.erase()
                (text := Text(one_line(line), "cyan")).truncate(self._console.width - 1, overflow="ellipsis")
                self._console.print(text, end="")
                self._is_drawn = True

    def redraw(self) -> None:
        if self._redraws and sys.stdout.isatty():  # What goes through a pipe may reach the screen later.
            self.show(self.heartbeat.line)

    def erase(self) -> None:
        with self._lock:
            if self._is_drawn:
                self._console.control(_ERASE)
                self._is_drawn = False

    def write(self, file: TextIO, text: str) -> int:
        with self._lock:
            if text:
                self.erase()
                self._is_in_a_line = not text.endswith("\n") and file.isatty()
            count = file.write(text)
            if "\n" in text:
                file.flush()
                self.heartbeat.postpone()
            return count


class _Output:
    """Stands for stdout or stderr."""

    def __init__(self, file: TextIO, status: _Status) -> None:
        self._file, self._status = file, status

    def write(self, text: str) -> int:
        return self._status.write(self._file, text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


_shown: list[_Status] = []


@contextlib.contextmanager
def shown(first_stage: str) -> Generator[None]:
    """For the whole of a command."""
    status = _Status(first_stage)
    outputs: list[Any] = [_Output(file, status) for file in (sys.stdout, sys.stderr)]
    _shown.append(status)
    try:
        with contextlib.redirect_stdout(outputs[0]), contextlib.redirect_stderr(outputs[1]), status.heartbeat:
            yield
    finally:
        _shown.pop().erase()


def stage(text: str) -> None:
    for status in _shown[-1:]:
        status.heartbeat.stage(text)
        status.redraw()


def detail(text: str) -> None:
    """How far the stage has got."""
    for status in _shown[-1:]:
        if text != status.heartbeat.detail:
            status.heartbeat.detail = text
            status.redraw()
