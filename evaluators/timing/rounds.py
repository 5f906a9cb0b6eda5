"""How long to time a kernel for: a moment in a sweep, briefly in a search, and at length for a figure to quote.

A slow call averages out its own noise, so it gets fewer rounds. How slow it is, is measured on the device.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from statistics import geometric_mean, median

from ..correctness.remote_model import RemoteWorker
from ..protocol.results import KERNEL, PARENT, Ratio
from .roofline import Bound
from .statistics import Times, joined, median_with_interval, speedup
from .timer import InterleavedTimer
from .workload import Workload

CLEAR_LOSS = 0.8  # Of the speed to beat.
CLOSE_TO_BEST = 0.95  # Of a sweep's best so far. A slower setting gets no more rounds.
SWEEP_BATCH, SEARCH_BATCH, CONFIRM_BATCH = 0.005, 0.008, 0.02  # Seconds.
FIRST_ROUNDS, MORE_ROUNDS, CHALLENGE_ROUNDS, CONFIRM_ROUNDS = 2, 3, 7, 48
UNSTEADY, STEADYING_SECONDS = 1.3, 2.5  # An interval's upper end over its lower, and how long to go on narrowing it.
ROUNDS_IN_A_PROCESS = 8  # Where a process's pages lie changes its speed, so a confirmation has several.
# Beside a parent: a ratio that needs no more than the first rounds, and the one that the others are to tell from 1.
CLEAR_CHANGE, SMALL_CHANGE = 1.25, 1.03
FIRST_PARENT_ROUNDS, LEAST_PARENT_ROUNDS, MOST_PARENT_ROUNDS, PARENT_SECONDS = 3, 6, 48, 2.0

Sides = Mapping[str, RemoteWorker]


def time_setting(timer: InterleavedTimer, best: float) -> float:
    """The speed-up over eager of one setting in a sweep, whose best so far is `best`."""
    times = timer.run_unchecked(FIRST_ROUNDS)
    if speedup(times, "eager").median >= CLOSE_TO_BEST * best and (more := _rounds([timer], MORE_ROUNDS, 0, 0.06)):
        times = joined([times, timer.run_unchecked(more)])
    return speedup(times, "eager").median


def time_for_search(
    timers: Sequence[InterleavedTimer], bounds: Sequence[Bound], threshold: float, best: float
) -> list[Times]:
    """The times on each workload. The fitness to beat is `threshold` in its cell, and `best` in the run."""
    times = _until_decided(timers, threshold)
    if best > 1:
        times = _until_steady(timers, times, best)
    for timer, bound, measured in zip(timers, bounds, times, strict=True):
        if (seconds := median(measured[KERNEL])) < bound.seconds:
            timer.audit(seconds, bound)
    return times


def time_over_parent(timers: Sequence[InterleavedTimer]) -> Ratio:
    """The kernel's speed-up over its parent. A round's figure is the geometric mean over the workloads."""

    def one_round() -> float:
        parts.append([timer.run_unchecked(1, new_inputs=True) for timer in timers])
        return geometric_mean(speedup(part, PARENT).median for part in parts[-1])

    parts: list[list[Times]] = []
    if _is_beyond(first := median_with_interval([one_round() for _ in range(FIRST_PARENT_ROUNDS)]), CLEAR_CHANGE):
        return first
    for timer, times in zip(timers, zip(*parts, strict=True), strict=True):
        if 1 / CLEAR_CHANGE < speedup(joined(times), PARENT).median < CLEAR_CHANGE:
            timer.use_equal_counts()
    deadline, ratios = time.monotonic() + PARENT_SECONDS, [one_round() for _ in range(LEAST_PARENT_ROUNDS)]
    while True:
        ratio = median_with_interval(ratios)
        is_decided = ratio.high / ratio.low <= SMALL_CHANGE or _is_beyond(ratio, SMALL_CHANGE**2)
        if is_decided or len(ratios) >= MOST_PARENT_ROUNDS or time.monotonic() > deadline:
            return ratio
        ratios += [one_round() for _ in range(MORE_ROUNDS)]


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


def _until_steady(timers: Sequence[InterleavedTimer], times: list[Times], best: float) -> list[Times]:
    """On a noisy machine, more rounds for a kernel that may be the best. A lucky figure would misdirect the search."""
    deadline = time.monotonic() + STEADYING_SECONDS
    while time.monotonic() < deadline:
        ratios = [speedup(part, "eager") for part in times]
        low, high = geometric_mean(ratio.low for ratio in ratios), geometric_mean(ratio.high for ratio in ratios)
        if high < best or high < UNSTEADY * low:
            break
        times = [joined([part, timer.run(MORE_ROUNDS)]) for part, timer in zip(times, timers, strict=True)]
    return times


def _is_beyond(ratio: Ratio, factor: float) -> bool:
    """Whether all of its interval is a gain or a loss by that factor."""
    return ratio.low > factor or ratio.high < 1 / factor


def _rounds(timers: Sequence[InterleavedTimer], most: int, least: int, seconds: float) -> int:
    """As many as the slowest side makes calls in `seconds`."""
    slowest = max(call for timer in timers for call in timer.call_seconds.values())
    return max(least, min(most, int(seconds / slowest)))
