"""From an error to its message and the exit status."""

import sqlite3

from ..conf import RunError, UsageError
from ..search.errors import explained
from .terminal import complain

INTERRUPTED = 130

reported: list[UsageError | RunError] = []  # By this process.


def report(error: UsageError | RunError | sqlite3.DatabaseError | OSError) -> int:
    reported.append(error := explained(error))
    complain(str(error))
    return 2 if isinstance(error, UsageError) else 1
