"""From an error to the one that a user is told of."""

import errno
import sqlite3

from ..conf import RunError, UsageError


def explained(error: BaseException) -> UsageError | RunError:
    if isinstance(error, UsageError | RunError):
        return error
    is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
    if is_full and isinstance(error, OSError) and error.filename:
        return RunError(f"The disk is full. Cannot write {error.filename}: {error.strerror}.")
    if is_full or getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
        return RunError("The disk is full. All that was stored is sound: make room, and resume.")
    if isinstance(error, sqlite3.OperationalError):
        return RunError(f"The run's store cannot be used: {error}. Is its disk full, or a quota used up?")
    if isinstance(error, sqlite3.DatabaseError):
        return UsageError(f"The run's store is damaged: {error}.")
    return RunError(f"Cannot go on: {'' if isinstance(error, OSError) else f'{type(error).__name__}: '}{error}")
