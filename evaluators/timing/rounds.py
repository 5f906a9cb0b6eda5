"""How long to time a kernel for: a moment in a sweep, briefly in a search, and at length for a figure to quote.

A slow call averages out its own noise, so it gets fewer rounds. How slow it is, is measured on the device.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from statistics import geometric_mean, median

from ..correctness.remote_model import RemoteWorker
from ..protocol.results import KERNEL
from .roofline import Bound
from .statistics import Times, joined, speedup
from .timer import InterleavedTimer
from .workload import Workload

CLEAR_LOSS = 0.8  # Of the speed to beat.
CLOSE_TO_BEST = 0.95  # Of a sweep's best so far. A slower setting gets no more rounds.
SWEEP_BATCH, SEARCH_BATCH, CONFIRM_BATCH = 0.005, 0.008, 0.02  # Seconds.
FIRST_ROUNDS, MORE_ROUNDS, CHALLENGE_ROUNDS, CONFIRM_ROUNDS = 2, 3, 7, 48
ROUNDS_IN_A_PROCESS = 8  # Where a process's pages lie changes its speed, so a confirmation has several.

Sides = Mapping[str, RemoteWorker]


def time_setting(timer: InterleavedTimer, best: float) -> float:
    """The speed-up over eager of one setting in a sweep, whose best so far is `best`."""
    times = timer.run_unchecked(FIRST_ROUNDS)
    if speedup(times, "eager").median >= CLOSE_TO_BEST * best and (more := _rounds([timer], MORE_ROUNDS, 0, 0.06)):
        times = joined([times, timer.run_unchecked(more)])
    return speedup(times, "eager").median


def time_for_search(timers: Sequence[InterleavedTimer], bounds: Sequence[Bound], threshold: float) -> list[Times]:
    """The times on each workload, of a kernel that has a fitness of `threshold` to beat."""
    times = _until_decided(timers, threshold)
    for timer, bound, measured in zip(timers, bounds, times, strict=True):
        if (seconds := median(measured[KERNEL])) < bound.seconds:
            timer.audit(seconds, bound)
    return times


def time_to_confirm(
    workloads: Sequence[Workload], bounds: Sequence[Bound], fresh_sides: Callable[[], AbstractContextManager[Sides]]
) -> tuple[list[Times], bool]:
    """The times on each workload, and whether any batch was short."""
    parts: list[list[Times]] = [[] for _ in workloads]
    processes: dict[Workload, int] = {}  # This and the next are known after a workload's first.
    rounds: dict[Workload, int] = {}
    has_short_batches = False
    while to_do := [i for i, workload in enumerate(workloads) if len(parts[i]) < processes.get(workload, 1)]:
        with fresh_sides() as sides:
            for i in to_do:
                timer = InterleavedTimer(workload := workloads[i], sides, CONFIRM_BATCH)
                if workload not in processes:
                    total = _rounds([timer], CONFIRM_ROUNDS, 12, CONFIRM_ROUNDS * CONFIRM_BATCH)
                    processes[workload] = max(2, total // ROUNDS_IN_A_PROCESS)
                    rounds[workload] = math.ceil(total / processes[workload])
                parts[i].append(timer.run(rounds[workload]))
                has_short_batches |= timer.has_short_batches
                if len(parts[i]) == processes[workload]:
                    timer.audit(median(joined(parts[i])[KERNEL]), bounds[i])
                del timer  # With its inputs.
    return list(map(joined, parts)), has_short_batches


def _until_decided(timers: Sequence[InterleavedTimer], threshold: float) -> list[Times]:
    """A clear loser gets two rounds. A challenger is timed again, and only that second figure counts."""
    if threshold:
        times = [timer.run(FIRST_ROUNDS) for timer in timers]
        if geometric_mean(speedup(part, "eager").high for part in times) < CLEAR_LOSS * threshold:
            return times
        more = _rounds(timers, MORE_ROUNDS, 0, 0.06)
        times = [joined([first, timer.run(more)]) for first, timer in zip(times, timers, strict=True)]
        if geometric_mean(speedup(part, "eager").median for part in times) <= threshold:
            return times
    return [timer.run(_rounds([timer], CHALLENGE_ROUNDS, 3, 0.2)) for timer in timers]


def _rounds(timers: Sequence[InterleavedTimer], most: int, least: int, seconds: float) -> int:
    """As many as the slowest side makes calls in `seconds`."""
    slowest = max(call for timer in timers for call in timer.call_seconds.values())
    return max(least, min(most, int(seconds / slowest)))
