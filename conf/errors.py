"""The two errors that reach a user as a message and an exit status, never as a traceback."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """A bad task, option or run folder. Exit status 2."""


class RunError(Exception):
    """The work could not go on, through no fault of a kernel. Exit status 1."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that helps with a mistyped name."""
    known = list(known)
    by_ending = [other for other in known if other.rpartition(".")[2] == name.rpartition(".")[2]]
    if close := by_ending or difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
