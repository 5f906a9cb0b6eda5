"""From an error to its message and the exit status."""

import errno
import sqlite3

from ..conf import RunError, UsageError
from .terminal import complain

INTERRUPTED = 130
Failure = UsageError | RunError | sqlite3.DatabaseError | OSError

reported: list[Failure] = []  # By this process.


def report(error: Failure) -> int:
    reported.append(error)
    complain(in_words(error))
    return 2 if isinstance(error, UsageError) or _is_damage(error) else 1


def in_words(error: Failure) -> str:
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    if is_full or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return "The disk is full. All that was stored is sound: make room, and resume."
    if _is_damage(error):
        return f"The run's store is damaged: {error}."
    if isinstance(error, sqlite3.Error):
        return f"The run's store cannot be used: {error}. Is its disk full, or a quota used up?"
    return f"Cannot go on: {error}" if isinstance(error, OSError) else str(error)


def _is_damage(error: Failure) -> bool:
    return isinstance(error, sqlite3.DatabaseError) and not isinstance(error, sqlite3.OperationalError)
