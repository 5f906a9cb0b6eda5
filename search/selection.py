"""What to try next. All that this knows it has been told, so it is rebuilt by telling it a run's candidates again."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..archive.grid import Grid
from ..conf import Config
from ..mutators import Mutator
from ..mutators.llm.order import KINDS, Order
from .bandit import Bandit
from .islands import Islands
from .moves import Moves

SEED_SHARE = 1 / 3  # With an LLM, seeds get at most this much of the evaluations.
WORTH_TUNING = 0.6  # Of the fitness that an idea was to beat.
NOISE = 0.02  # A smaller step up is no gain.
USD_PER_EVALUATION = 0.1  # How dollars weigh against evaluations, where the budget does not say.
PRIORS = {"tuner": 0.4, "synthesis": 0.3, "llm_cross": 0.3, "llm_move": 0.3, "llm_repair": 2.0}


class Selection:
    """Seeds come first. Then a bandit picks a mutator, and an island gives it a parent."""

    def __init__(
        self,
        store: Store,
        config: Config,
        seeds: Iterable[Proposal],
        mutators: Mapping[str, Mutator],
        models: Sequence[str],
    ) -> None:
        self._store, self._config, self._mutators, self._models = store, config, mutators, models
        self.grid, self.moves = Grid(), Moves()
        self._islands = Islands(config.search.islands, config.search.migrate_every)
        self._by_mutator, self._by_model = Bandit(PRIORS), Bandit()
        self._to_repair: dict[int, Candidate] = {}
        self._to_tune: dict[int, Candidate] = {}  # By idea: its best setting so far.
        self._settings = Counter(each.genes["idea"] for each in store.candidates() if "idea" in each.genes)
        self._first_seed: Candidate | None = None
        self._has_ordered = False
        limit = config.budget.evaluations
        most = max(1, int(SEED_SHARE * limit)) if models and limit else None
        self._seeds = deque(list(seeds)[:most])
        self._rng = np.random.default_rng([config.seed, store.count_evaluated()])

    def ask_for_owed(self) -> Proposal | None:
        """What comes before any choice: a seed, or another setting of a new idea."""
        while self._seeds:
            if self._store.find((seed := self._seeds.popleft()).source) is None:
                return seed
        return self._next_setting()

    def ask(self, with_llm: bool) -> Proposal | Order | None:
        """None if there is nothing to try for now."""
        kinds = KINDS if with_llm else ()
        island = int(self._rng.integers(len(self._islands.grids)))
        local = self._mutators if self._has_ordered or not kinds else ()  # Even a short run gets to use its model.
        self._has_ordered |= with_llm
        for arm in self._by_mutator.ask([*local, *(f"llm_{kind}" for kind in kinds)], self._rng):
            if found := self._mutation(arm, island) if arm in self._mutators else self._order(arm[4:], island):
                return found
        return None

    def choose_model(self) -> str:
        return self._by_model.ask(self._models, self._rng)[0]

    def tell(self, candidate: Candidate) -> bool:
        """Whether it took a cell."""
        best = max(self.grid.bars().values(), default=0.0)
        took_cell = self.grid.tell(candidate)
        self._islands.tell(candidate)
        parents = [self._store.candidate(number) for number in candidate.parents]
        if parents and parents[0].cell:
            self.moves.tell(parents[0], candidate)
        elif candidate.mutator == "synthesis" and candidate.cell:  # Seeds are changes to the first.
            self._first_seed = self._first_seed or candidate
            self.moves.tell(self._first_seed, candidate)
        if "island" in candidate.genes:
            self._reward(candidate, took_cell, best)
        if "prompt" in candidate.genes:
            self._follow_up(candidate)
        return took_cell

    def _reward(self, candidate: Candidate, took_cell: bool, best: float) -> None:
        """Mostly for a new best, and a little for a new elite. An idea's later settings count for the idea."""
        share = candidate.fitness / best if best else 1.0
        gain = min(5.0, 20 * math.log(max(1.0, share - NOISE))) + took_cell * 0.5 * min(share, 1.0) ** 2
        gain += 0.05 * bool(candidate.fitness)
        limits = self._config.budget
        exchange = limits.usd / limits.evaluations if limits.usd and limits.evaluations else USD_PER_EVALUATION
        cost = 1 + candidate.genes.get("usd", 0.0) / exchange
        author = self._store.candidate(candidate.genes["idea"]) if "idea" in candidate.genes else candidate
        self._by_mutator.tell(author.mutator, gain, cost)
        if author.is_from_llm:
            self._by_model.tell(author.genes["model"], gain, cost)

    def _follow_up(self, candidate: Candidate) -> None:
        """A failure gets one repair, and a promising idea a few more settings."""
        if candidate.is_from_llm:
            if candidate.mutator == "llm_repair":
                self._to_repair.pop(candidate.parents[0], None)
            elif not candidate.fitness and candidate.evaluation and not candidate.evaluation.twin:
                self._to_repair[candidate.id] = candidate
            if candidate.fitness >= WORTH_TUNING * candidate.genes["base"]:
                self._to_tune[candidate.id] = candidate
        elif (idea := candidate.genes["idea"]) in self._to_tune:
            self._to_tune[idea] = max(self._to_tune[idea], candidate, key=lambda each: each.fitness)

    def _next_setting(self) -> Proposal | None:
        for idea, best in list(self._to_tune.items()):
            wanted = 1 + self._settings[idea] < self._config.search.settings_per_idea
            if wanted and (proposal := self._mutators["tuner"].ask(best, self._rng)):
                self._settings[idea] += 1
                credit = {name: best.genes[name] for name in ("prompt", "base", "island")}
                return replace(proposal, genes=credit | {"idea": idea})
            del self._to_tune[idea]
        return None

    def _mutation(self, name: str, island: int) -> Proposal | None:
        for parent in self._islands.ask(island, self._rng) + self.grid.elites():
            if proposal := self._mutators[name].ask(parent, self._rng):
                return replace(proposal, genes=proposal.genes | {"island": island})
        return None

    def _order(self, kind: str, island: int) -> Order | None:
        elites, best = self._islands.ask(island, self._rng), self.grid.elites()
        order = Order(kind, self.choose_model(), island=island)
        if kind == "repair":
            failed = self._to_repair.popitem()[1] if self._to_repair else None
            return failed and replace(
                order, parents=(failed.id,), base=failed.genes["base"], island=failed.genes["island"]
            )
        if kind == "write":
            return replace(order, base=best[0].fitness if best else 1.0, contrast=tuple(each.id for each in best[:2]))
        parents = elites[:2] if kind == "cross" else elites[:1]
        if len(parents) < (2 if kind == "cross" else 1) or not (cell := parents[0].cell):
            return None
        others = [each for each in self._islands.grids[island].elites() if each not in parents]
        unlike = sorted(others[1:], key=lambda each: -_distance(each, parents[0]) * each.fitness)
        return replace(
            order,
            parents=tuple(each.id for each in parents),
            base=max(each.fitness for each in parents),
            contrast=() if kind == "cross" else tuple(each.id for each in others[:1] + unlike[:1]),
            target=self.moves.target(cell, self.grid.bars(), self._rng) if kind == "move" else None,
            hints=self.moves.hints(cell),
        )


def _distance(a: Candidate, b: Candidate) -> int:
    return sum(one != other for one, other in zip(a.cell or (), b.cell or (), strict=True))
