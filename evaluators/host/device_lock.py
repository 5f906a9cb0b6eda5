"""One timing at a time on a GPU."""

import contextlib
import fcntl
import os
import tempfile
from collections.abc import Generator
from pathlib import Path

from ...conf import RunError
from ..protocol.target import Target


@contextlib.contextmanager
def device_lock(target: Target) -> Generator[None]:
    """No other evaluator on this machine, of any run or user, uses the GPU meanwhile. Raises RunError."""
    if not target.gpu:
        yield
        return
    file = Path(tempfile.gettempdir(), f"kernelqd-gpu-{target.gpu.uuid}.lock")
    with contextlib.ExitStack() as stack:
        try:
            handle = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | (0 if file.exists() else os.O_CREAT), 0o444)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX)
        except OSError as error:
            raise RunError(
                f"Cannot lock {file} ({error.strerror}), which keeps other runs off the GPU during a timing. "
                "Set TMPDIR to a folder on a local disk, whose file system supports flock."
            ) from None
        yield
