"""Keeping Python's garbage collector off what will never be garbage."""

import contextlib
import gc
from collections.abc import Generator


@contextlib.contextmanager
def frozen_after() -> Generator[None]:
    """For imports, and for reading a long run: each full collection would walk millions of objects again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()
