"""How long to time a kernel for: briefly in a search, and at length for a figure that will be quoted."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from statistics import geometric_mean, median

from ..remote import RemoteModel
from ..workload import Workload
from .race import KERNEL, Race, Times, joined, speedup
from .roofline import Peaks

CLEAR_LOSS = 0.8  # Of the cell's elite.
SEARCH_BATCH, QUOTED_BATCH = 0.008, 0.02  # Seconds.
FIRST_ROUNDS, MORE_ROUNDS, CHALLENGE_ROUNDS = 2, 3, 7
QUOTED_PROCESSES, QUOTED_ROUNDS = 6, 8  # Where a process's pages lie changes its speed, so there are several.

Sides = Mapping[str, RemoteModel]


def time_for_search(entries: Sequence[tuple[Workload, Sides]], bar: float, peaks: Peaks) -> list[Times]:
    """The times on each workload, of a kernel that has a fitness of `bar` to beat."""
    races = [Race(workload, sides, SEARCH_BATCH) for workload, sides in entries]
    times = _until_decided(races, bar)
    for (workload, _), race, each in zip(entries, races, times, strict=True):
        if (seconds := median(each[KERNEL])) < peaks.bound(workload.bytes, workload.flops)[0]:
            race.audit(seconds, peaks)
    return times


def time_to_quote(workload: Workload, fresh_sides: Callable[[], AbstractContextManager[Sides]], peaks: Peaks) -> Times:
    parts: list[Times] = []
    processes, rounds = (2, 6) if workload.is_slow else (QUOTED_PROCESSES, QUOTED_ROUNDS)
    while len(parts) < processes:
        with fresh_sides() as sides:
            race = Race(workload, sides, QUOTED_BATCH)
            parts.append(race.run(rounds))
            if len(parts) == processes:
                race.audit(median(joined(parts)[KERNEL]), peaks)
    return joined(parts)


def _until_decided(races: Sequence[Race], bar: float) -> list[Times]:
    """A clear loser gets two rounds. A challenger is timed again, and only that second figure counts."""
    times = [race.run(FIRST_ROUNDS) for race in races]
    if geometric_mean(speedup(each, "eager").high for each in times) < CLEAR_LOSS * bar:
        return times
    if bar:
        times = [joined([first, race.run(MORE_ROUNDS)]) for first, race in zip(times, races, strict=True)]
        if geometric_mean(speedup(each, "eager").median for each in times) <= bar:
            return times
    return [race.run(CHALLENGE_ROUNDS) for race in races]
