"""How far an author's predictions can be believed."""

import math

import numpy as np

from ...archive import Strategy

# The prior: predictions are right, give or take an offset and a slope, and measurements scatter around that line.
OFFSET_DOUBT, SLOPE_DOUBT, SCATTER = 0.15, 0.5, 0.2
LOWEST, HIGHEST = -0.7, 1.5  # Gains beyond these would bend the line where it does not matter.
SUCCESS_BY_DIFFICULTY = (0.95, 0.9, 0.8, 0.65, 0.5)
PRIOR_STRATEGIES = 3


class Calibration:
    """A Bayesian line from predicted gains to measured ones. Gains are logarithms, over the best at the prediction."""

    def __init__(self) -> None:
        self._precision = np.diag([OFFSET_DOUBT**-2, SLOPE_DOUBT**-2])
        self._weighted = self._precision @ [0.0, 1.0]
        self._offset, self._slope = 0.0, 1.0
        self._ended, self._right = [0] * 5, [0] * 5

    def tell(self, strategy: Strategy, measured: float | None) -> None:
        """`measured` is None if no attempt was right."""
        self._ended[strategy.difficulty - 1] += 1
        if measured:
            self._right[strategy.difficulty - 1] += 1
            predicted, gain = np.clip(np.log([strategy.predicted, measured]) - math.log(strategy.base), LOWEST, HIGHEST)
            point = np.array([1.0, predicted])
            self._precision += np.outer(point, point) / SCATTER**2
            self._weighted += point * gain / SCATTER**2
            self._offset, self._slope = np.linalg.solve(self._precision, self._weighted)

    def expected(self, strategy: Strategy) -> float:
        """The logarithm of the fitness to expect, if it comes right."""
        predicted = math.log(strategy.predicted / strategy.base)
        return math.log(strategy.base) + self._offset + max(self._slope, 0.0) * predicted

    def chance(self, strategy: Strategy) -> float:
        """That some attempt at it is right."""
        level = strategy.difficulty - 1
        prior = PRIOR_STRATEGIES * SUCCESS_BY_DIFFICULTY[level]
        return (self._right[level] + prior) / (self._ended[level] + PRIOR_STRATEGIES)
