"""Calling a run's tools from outside the process that writes to it."""

import time
from collections.abc import Callable
from pathlib import Path

from ...archive.folder import is_live
from ...archive.inbox import Inbox, Request, Result

POLL_SECONDS = 0.05


def call_tool(folder: Path, request: Request, serve: Callable[[], object]) -> Result:
    """`serve` is called whenever the run has no writer. It must become one, or start one, or raise."""
    with (inbox := Inbox(folder)).posted(request) as key:
        while not (result := inbox.result(key)):
            if not is_live(folder) and not inbox.result(key):
                serve()
            time.sleep(POLL_SECONDS)
        return result
