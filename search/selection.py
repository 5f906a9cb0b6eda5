"""What to try next."""

from collections import deque
from collections.abc import Iterable, Mapping

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..archive.grid import Grid
from ..mutators import Mutator

LOCAL_PER_CALL = 2  # With an LLM, other mutators get this many evaluations for each of its calls.
SEED_SHARE = 1 / 3  # With an LLM, seeds get at most this much of the evaluations.


class Selection:
    """Seeds come first. Then an elite is drawn, and a mutator that still has something to make of it."""

    def __init__(
        self, store: Store, grid: Grid, seeds: Iterable[Proposal], mutators: Mapping[Mutator, float], seed: int
    ) -> None:
        self._store, self._grid, self._mutators = store, grid, mutators
        self._seeds = deque(each for each in seeds if store.find(each.source) is None)
        known = store.candidates()
        self._rng = np.random.default_rng([seed, len(known)])
        self._to_repair: deque[Candidate] = deque(maxlen=4)
        self._local = sum(not each.mutator.startswith("llm") for each in known)
        self._seeded = sum(not each.parents and not each.mutator.startswith("llm") for each in known)

    def ask(self) -> Proposal | None:
        """A proposal that needs no LLM, or None if there is none for now."""
        proposal = self._next_seed() or self._next_mutation()
        self._local += proposal is not None
        return proposal

    def leaves_room_for_llm(self, calls: int, evaluations: int | None) -> bool:
        """Whether one more proposal of `ask` would still leave an LLM its part. Its calls are the slow ones."""
        seeds = self._seeded + len(self._seeds)
        allowance = seeds if evaluations is None else min(seeds, max(1, int(SEED_SHARE * evaluations)))
        return self._local < allowance + LOCAL_PER_CALL * calls

    def parent_for_llm(self) -> Candidate | None:
        return self._to_repair.pop() if self._to_repair else next(iter(self._grid.ask(self._rng)), None)

    def tell(self, candidate: Candidate) -> bool:
        """Whether it took a cell. An LLM's failure gets one attempt at repair."""
        evaluation = candidate.evaluation
        if evaluation and evaluation.status not in ("ok", "rejected") and candidate.mutator.startswith("llm"):
            parents = [self._store.candidate(number) for number in candidate.parents]
            if all(parent.fitness for parent in parents):
                self._to_repair.append(candidate)
        return self._grid.tell(candidate)

    def _next_seed(self) -> Proposal | None:
        while self._seeds:
            if self._store.find((seed := self._seeds.popleft()).source) is None:
                self._seeded += 1
                return seed
        return None

    def _next_mutation(self) -> Proposal | None:
        for parent in self._grid.ask(self._rng):
            order = sorted(self._mutators, key=lambda each: -np.log(self._mutators[each]) - self._rng.gumbel())
            for mutator in order:
                if proposal := mutator.ask(parent, self._rng):
                    return proposal
        return None
