"""From the rounds' times to a speed-up."""

import math
import statistics
from collections.abc import Sequence

from ..protocol.results import KERNEL, Ratio

Times = dict[str, list[float]]  # By side: a call's seconds in each round.


def joined(parts: Sequence[Times]) -> Times:
    return {name: [seconds for part in parts for seconds in part[name]] for name in parts[0]}


def speedup(times: Times, baseline: str) -> Ratio:
    return median_with_interval([b / k for b, k in zip(times[baseline], times[KERNEL], strict=True)])


def median_with_interval(values: Sequence[float]) -> Ratio:
    """The interval is the sign test's, which assumes nothing about the noise. Under six values it is the range."""
    ordered, n = sorted(values), len(values)
    outside = 0
    while sum(math.comb(n, i) for i in range(outside + 2)) <= 0.025 * 2**n:
        outside += 1
    return Ratio(statistics.median(ordered), ordered[outside], ordered[n - 1 - outside])
