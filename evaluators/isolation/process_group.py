"""A process group that cannot outlive this process, however it ends."""

import contextlib
import os
import signal
import subprocess
import sys
from typing import Self

_WATCH = "import os, signal; os.read(0, 1); os.killpg(0, signal.SIGKILL)"


class ProcessGroup:
    """Start children with `process_group=group.id`. Its leader kills them all when its pipe from here closes."""

    def __init__(self) -> None:
        self._leader = subprocess.Popen([sys.executable, "-ISc", _WATCH], stdin=subprocess.PIPE, process_group=0)
        self.id = self._leader.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._leader.communicate()

    def kill(self) -> None:
        if self._leader.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.id, signal.SIGKILL)
