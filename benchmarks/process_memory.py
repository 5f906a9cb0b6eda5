"""The memory of a process and all below it, as their proportional set size (PSS): a shared page counts once."""

import os
import threading
from pathlib import Path
from typing import Self

SAMPLE_SECONDS = 0.25  # A sample walks the page tables, so more of them would slow what is measured.


def tree_bytes(pid: int) -> int:
    try:
        own = Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()
        children = " ".join(file.read_text() for file in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    return (1024 * int(own[0]) if own else 0) + sum(tree_bytes(int(child)) for child in children)


class PeakMemory:
    """`bytes` is the most that this process's tree has held inside the context."""

    def __enter__(self) -> Self:
        self.bytes, self._done = 0, threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _sample(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._done.wait(SAMPLE_SECONDS)
            self.bytes = max(self.bytes, tree_bytes(os.getpid()))
