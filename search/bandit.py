"""Sharing a budget among ways of spending it, by what each has gained for its cost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

MEMORY = 0.97  # What is left of the evidence after each new result. What paid early may be spent by now.
PRIOR_COST = 2.0  # How many evaluations the prior is worth.
PRIOR_RATE = 0.5


class Bandit:
    """Thompson sampling: an arm's gain for each unit of cost has a Gamma posterior, and the highest draw wins."""

    def __init__(self, priors: Mapping[str, float] | None = None) -> None:
        self._priors = priors or {}
        self._gain: dict[str, float] = defaultdict(float)
        self._cost: dict[str, float] = defaultdict(float)

    def ask(self, arms: Iterable[str], rng: np.random.Generator) -> list[str]:
        """The arms in the order to try them."""

        def draw(arm: str) -> float:
            gain = self._gain[arm] + PRIOR_COST * self._priors.get(arm, PRIOR_RATE)
            return rng.gamma(gain) / (self._cost[arm] + PRIOR_COST)

        return sorted(arms, key=draw, reverse=True)

    def tell(self, arm: str, gain: float, cost: float) -> None:
        for other in self._cost:
            self._gain[other] *= MEMORY
            self._cost[other] *= MEMORY
        self._gain[arm] += gain
        self._cost[arm] += cost
