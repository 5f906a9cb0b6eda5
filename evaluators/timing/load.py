"""Whether other programs are using the cores that kernels are timed on."""

import contextlib
import os
import time
from pathlib import Path

LOOK_SECONDS = 0.1
TOLERATED = 0.4  # Cores.
WARNING = (
    "Other programs were using this machine's cores, which can make threaded code many times slower. "
    "These figures may be far off: measure again when it is idle."
)


def is_crowded(threads: int) -> bool:
    """Call it while all that is timed is suspended. A passing burst does not count."""
    cores = os.sched_getaffinity(0)
    with contextlib.suppress(OSError, ValueError):
        return all(_taken(cores) > max(0, len(cores) - threads) + TOLERATED for _ in range(3))
    return False


def _taken(cores: set[int]) -> float:
    """How many of them other processes keep busy."""
    before, own, began = _busy_seconds(cores), time.process_time(), time.monotonic()
    time.sleep(LOOK_SECONDS)
    return (_busy_seconds(cores) - before - (time.process_time() - own)) / (time.monotonic() - began)


def _busy_seconds(cores: set[int]) -> float:
    names = {f"cpu{core}" for core in cores}
    rows = [row for row in map(str.split, Path("/proc/stat").read_text().splitlines()) if row[0] in names]
    return sum(int(ticks) for row in rows for ticks in row[1:4]) / os.sysconf("SC_CLK_TCK")  # User, nice and system.
