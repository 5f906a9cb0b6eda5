"""One timing at a time on a GPU."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Generator
from pathlib import Path

from ..protocol.target import Target


@contextlib.contextmanager
def device_lock(target: Target) -> Generator[None]:
    """No other evaluator on this machine, of any run or user, uses the GPU meanwhile."""
    if not target.gpu:
        yield
        return
    file = Path(tempfile.gettempdir(), f"kernelqd-gpu-{target.gpu.uuid}.lock")
    handle = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | (0 if file.exists() else os.O_CREAT), 0o444)
    try:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
