"""Before Python 3.11.8, two threads that parse at once can get a SystemError (CPython's gh-106905)."""

import ast
import functools
import sys
import threading
from typing import Any


@functools.cache
def parse_in_turn() -> None:
    """For a process that builds on several threads. It covers the libraries' own calls of `ast.parse` too."""
    if sys.version_info >= (3, 11, 8):
        return
    lock, parse = threading.RLock(), ast.parse

    @functools.wraps(parse)
    def locked(*args: Any, **kwargs: Any) -> Any:
        with lock:
            return parse(*args, **kwargs)

    ast.parse = locked
