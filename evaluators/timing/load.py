"""Whether other programs, or other virtual machines, are using the cores that kernels are timed on.

Linux counts a core's time in ticks of 10 ms, so telling takes a look of a tenth of a second or more. A long timing can
afford one. Short ones share their looks, and need none while nothing else on the machine wants to run.
"""

import contextlib
import functools
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

STAT = Path("/proc/stat")
LOOK_SECONDS = 0.1
LONG_SECONDS = 2.0  # A timing that takes less is short.
CROWDED_FOR, FREE_FOR = 5.0, 2.0  # Seconds for which a look's finding stands.
POOLED_FOR = 10.0  # Seconds for which a short timing's ticks count towards the next ones'.
TOLERATED = 0.4  # Cores.
TOLERATED_THEFT = 0.1  # Of the time that the cores had work.
_EFFECT = ", which can make threaded code many times slower. These figures may be far off: measure again later."


@dataclass(frozen=True)
class _Reading:
    """Where Linux does not say, all is zero."""

    busy: float = 0.0  # Seconds for which the cores have run programs,
    stolen: float = 0.0  # and waited for the host.
    runnable: int = 0  # Threads on the whole machine, the reader included.


@dataclass
class _History:
    is_crowded: bool = False
    stands_until: float = -math.inf
    timings: list[tuple[float, float, float]] = field(default_factory=list)  # The end, and seconds busy and stolen.


class LoadMonitor:
    """Start it before a timing, since a host can take a core away only while it has work."""

    def __init__(self) -> None:
        self._cores = frozenset(os.sched_getaffinity(0))
        self._began, self._before = time.monotonic(), _read(self._cores)

    def warnings(self, threads: int) -> list[str]:
        """Call it while all that was timed is suspended."""
        now, after, history = time.monotonic(), _read(self._cores), _history(STAT, self._cores)
        is_short = now - self._began < LONG_SECONDS
        history.timings = [timing for timing in history.timings if is_short and timing[0] > now - POOLED_FOR]
        history.timings.append((now, after.busy - self._before.busy, after.stolen - self._before.stolen))
        _, busy, stolen = map(sum, zip(*history.timings, strict=True))
        if stolen > max(LOOK_SECONDS, TOLERATED_THEFT * (busy + stolen)):
            share = stolen / (busy + stolen)
            return [f"This virtual machine's host took its cores away for {share:.0%} of the time{_EFFECT}"]
        if is_short and 0 < max(self._before.runnable, after.runnable) <= 1 + max(0, len(self._cores) - threads):
            return []
        if not is_short or now > history.stands_until:
            history.is_crowded = is_crowded(threads)
            history.stands_until = time.monotonic() + (CROWDED_FOR if history.is_crowded else FREE_FOR)
        return [f"Other programs were using this machine's cores{_EFFECT}"] if history.is_crowded else []


def is_warning(note: str) -> bool:
    """Whether an evaluation's note is one of a LoadMonitor's."""
    return note.endswith(_EFFECT)


def is_crowded(threads: int) -> bool:
    """A passing burst does not count."""
    cores = frozenset(os.sched_getaffinity(0))
    return all(_taken(cores) > max(0, len(cores) - threads) + TOLERATED for _ in range(3))


def _taken(cores: frozenset[int]) -> float:
    """How many of them other processes keep busy."""
    before, own, began = _read(cores).busy, time.process_time(), time.monotonic()
    time.sleep(LOOK_SECONDS)
    return (_read(cores).busy - before - (time.process_time() - own)) / (time.monotonic() - began)


@functools.cache
def _history(stat: Path, cores: frozenset[int]) -> _History:
    """All monitors that read the same counters share one."""
    return _History()


def _read(cores: frozenset[int]) -> _Reading:
    tick = 1 / os.sysconf("SC_CLK_TCK")
    with contextlib.suppress(OSError, ValueError, IndexError):
        table = {name: rest for name, _, rest in (line.partition(" ") for line in STAT.read_text().splitlines())}
        rows = [table[name].split() for core in cores if (name := f"cpu{core}") in table]
        busy = sum(int(ticks) for row in rows for ticks in row[:3])  # User, nice and system.
        return _Reading(busy * tick, sum(int(row[7]) for row in rows) * tick, int(table.get("procs_running", 0)))
    return _Reading()
