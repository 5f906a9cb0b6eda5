"""Whether other programs, or other virtual machines, are using the cores that kernels are timed on."""

import contextlib
import os
import time
from pathlib import Path

STAT = Path("/proc/stat")
LOOK_SECONDS = 0.1
TOLERATED = 0.4  # Cores.
TOLERATED_THEFT = 0.1  # Of the time that the cores had work.
WARNING = "{}, which can make threaded code many times slower. These figures may be far off: measure again later."


class LoadMonitor:
    """Start it before a timing, since a host can take a core away only while it has work."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._before = _seconds(self._cores)

    def warnings(self, threads: int) -> list[str]:
        """Call it while all that was timed is suspended."""
        busy, stolen = (now - before for now, before in zip(_seconds(self._cores), self._before, strict=True))
        if stolen > max(LOOK_SECONDS, TOLERATED_THEFT * (busy + stolen)):
            share = stolen / (busy + stolen)
            return [WARNING.format(f"This virtual machine's host took its cores away for {share:.0%} of the time")]
        return [WARNING.format("Other programs were using this machine's cores")] if is_crowded(threads) else []


def is_crowded(threads: int) -> bool:
    """A passing burst does not count."""
    cores = os.sched_getaffinity(0)
    return all(_taken(cores) > max(0, len(cores) - threads) + TOLERATED for _ in range(3))


def _taken(cores: set[int]) -> float:
    """How many of them other processes keep busy."""
    before, own, began = _seconds(cores)[0], time.process_time(), time.monotonic()
    time.sleep(LOOK_SECONDS)
    return (_seconds(cores)[0] - before - (time.process_time() - own)) / (time.monotonic() - began)


def _seconds(cores: set[int]) -> tuple[float, float]:
    """For how long they have run programs, and waited for the host. Where Linux does not say, not at all."""
    names, tick = {f"cpu{core}" for core in cores}, 1 / os.sysconf("SC_CLK_TCK")
    with contextlib.suppress(OSError, ValueError, IndexError):
        rows = [row for row in map(str.split, STAT.read_text().splitlines()) if row[0] in names]
        busy = sum(int(ticks) for row in rows for ticks in row[1:4])  # User, nice and system.
        return busy * tick, sum(int(row[8]) for row in rows) * tick
    return 0.0, 0.0
