"""Trying other values for the parameters that a kernel file declares."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..evaluators import SearchSpace
from .params import tunable
from .surrogate import Surrogate, traits_of

NEARNESS = 1.5  # How strongly settings near the parent's are preferred.
STRAYING = 0.08  # The logarithm of the speed that is expected to be lost with each unit of distance from an elite.
SHORTLIST = 48  # Of the nearest settings, for the surrogate to rank.


class Tuner:
    """Climbs from an elite: the most promising of the near settings first, and in the end every one that is allowed."""

    def __init__(
        self, store: Store, search_space: Callable[[str], SearchSpace], surrogate: Surrogate | None = None
    ) -> None:
        self._store, self._search_space, self._surrogate = store, search_space, surrogate
        self._spaces: dict[str, SearchSpace] = {}  # By family. Settings leave `allowed` as they are found to be tried.

    def ask(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        if not (file := tunable(source := self._store.source(parent.id))):
            return None
        if file.family not in self._spaces:
            self._spaces[file.family] = self._search_space(source)
        space = self._spaces[file.family]
        current = file.params or space.params
        genes = {name: gene for name, gene in parent.genes.items() if name == "schedule"}
        distances = _distances(current, space)
        order = np.argsort(NEARNESS * distances - rng.gumbel(size=len(distances)))
        if self._surrogate:
            near = order[:SHORTLIST]
            kernels = [traits_of(genes, file.family, space.allowed[i]) for i in near]
            order[:SHORTLIST] = near[self._surrogate.rank(kernels, rng, STRAYING * distances[near])]
        for params in [space.allowed[i] for i in order]:
            if params != current and self._store.find(text := file.at(params)) is None:
                changes = ", ".join(f"{name}={value}" for name, value in params.items() if value != current.get(name))
                return Proposal(text, "tuner", (parent.id,), changes, genes)
            space.allowed.remove(params)
        return None


def _distances(current: Mapping[str, Any], space: SearchSpace) -> np.ndarray:
    """To each allowed setting: one for each parameter that differs, and a little more for each choice between."""
    total = np.zeros(len(space.allowed))
    for name, values in space.choices.items():
        places = np.array([values.index(each[name]) if each.get(name) in values else -1 for each in space.allowed])
        steps = abs(places - values.index(current[name])) if current.get(name) in values else np.ones_like(places)
        total += (steps > 0) + steps / 3
    return total
