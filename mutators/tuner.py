"""Trying other values for the parameters that a kernel file declares."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..evaluators import SearchSpace
from .params import tunable
from .surrogate import Surrogate, Traits, traits_of

NEARNESS = 1.5  # How strongly settings near the parent's are preferred.
STRAYING = 0.08  # The logarithm of the speed that is expected to be lost with each unit of distance from an elite.
SHORTLIST = 48  # Of the nearest settings, for the surrogate to rank.
KEPT = 256  # Families. An older one's settings are looked up again when they are needed.
LASTING = 0.03  # An order of a parent's settings is used until the run has grown by this share.

Setting = Mapping[str, Any]


class Tuner:
    """Climbs from an elite: the most promising of the near settings first, and in the end every one that is allowed."""

    def __init__(
        self, store: Store, search_space: Callable[[str], SearchSpace], surrogate: Surrogate | None = None
    ) -> None:
        self._store, self._search_space, self._surrogate = store, search_space, surrogate
        self._families: dict[str, _Family] = {}

    def ask(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        if not (file := tunable(source := self._store.source(parent.id))):
            return None
        family = self._families.pop(file.family, None) or _Family(self._search_space(source))
        self._families[file.family] = family
        if len(self._families) > KEPT:
            del self._families[next(iter(self._families))]
        if not family.untried.any():
            return None
        current = file.params or family.space.params
        genes = {name: gene for name, gene in parent.genes.items() if name == "schedule"}
        now = self._store.count_candidates()
        if family.parent != parent.id or now > family.ordered_at * (1 + LASTING):
            family.parent, family.ordered_at = parent.id, now
            family.order = self._order(family, current, partial(traits_of, genes, file.family), rng)
        for number in family.order[family.untried[family.order]]:
            if (params := family.space[number]) != current and self._store.find(text := file.at(params)) is None:
                changes = ", ".join(f"{name}={value}" for name, value in params.items() if value != current.get(name))
                return Proposal(text, "tuner", (parent.id,), changes, genes)
            family.untried[number] = False
        return None

    def _order(
        self, family: "_Family", current: Setting, traits: Callable[[Setting], Traits], rng: np.random.Generator
    ) -> np.ndarray:
        distances, numbers = family.distances(current), np.flatnonzero(family.untried)
        order = numbers[np.argsort(NEARNESS * distances[numbers] - rng.gumbel(size=len(numbers)))]
        if self._surrogate:
            near = order[:SHORTLIST]
            family.traits |= {each: traits(family.space[each]) for each in near.tolist() if each not in family.traits}
            kernels = [family.traits[each] for each in near.tolist()]
            order[:SHORTLIST] = near[self._surrogate.rank(kernels, rng, STRAYING * distances[near])]
        return order


class _Family:
    """The settings of the files that differ in PARAMS alone, and the order to try them in from the latest parent."""

    def __init__(self, space: SearchSpace) -> None:
        self.space, self.untried = space, np.ones(len(space), bool)
        self.traits: dict[int, Traits] = {}
        self.parent, self.ordered_at, self.order = 0, 0, np.empty(0, int)

    def distances(self, current: Setting) -> np.ndarray:
        """To each setting: one for each parameter that differs, and a little more for each choice between."""
        total = np.zeros(len(self.space))
        columns = np.asarray(self.space.places).astype(int).reshape(len(total), -1).T
        for (name, values), places in zip(self.space.choices.items(), columns, strict=True):
            steps = abs(places - values.index(current[name])) if current.get(name) in values else 1
            total += (steps > 0) + steps / 3
        return total
