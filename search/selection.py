"""What to try next. All that this knows it has been told, so it is rebuilt by telling it a run's candidates again."""

import itertools
import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..archive.grid import Grid
from ..archive.plan import NOISE
from ..conf import Config
from ..mutators import Mutator
from ..mutators.llm.order import KINDS, Order
from ..mutators.surrogate import Surrogate
from ..mutators.tuner import SweepProposal, Tuner
from .bandit import Bandit
from .islands import Islands
from .moves import Moves
from .planner.planner import Planner

SEED_SHARE = 1 / 3  # With an LLM, what comes before its first call gets at most this much of the evaluations.
PLANNED_SEEDS, PLANNED_OPENING = 2, 10  # The planner takes over after the best guess and the reference.
WORTH_TUNING = 0.6  # Of the fitness that an idea was to beat.
RIVALS = 3  # Proposals, each from another parent, that the surrogate chooses among.
USD_PER_EVALUATION = 0.1  # How dollars weigh against evaluations, where the budget does not say.
PRIORS = {"tuner": 0.4, "synthesis": 0.3, "llm_cross": 0.3, "llm_move": 0.3, "llm_repair": 2.0}

Busy = Sequence[int | None]  # For each candidate that is under way, its strategy.


class Selection:
    """Seeds come first. Then the planner has its share, and for the rest a bandit picks a mutator for an elite."""

    def __init__(
        self,
        store: Store,
        config: Config,
        seeds: Iterable[Proposal],
        tuner: Tuner,
        mutators: Mapping[str, Mutator],
        models: Sequence[str],
        planner: Planner | None = None,
        surrogate: Surrogate | None = None,
    ) -> None:
        self._store, self._config, self.tuner, self._models = store, config, tuner, models
        self._mutators: Mapping[str, Mutator] = {"tuner": tuner, **mutators}
        self._planner, self._surrogate = planner, surrogate
        self.grid, self.moves = Grid(), Moves()
        self._islands = Islands(config.search.islands, config.search.migrate_every)
        self._by_mutator, self._by_model = Bandit(PRIORS), Bandit()
        self._to_repair: dict[int, Candidate] = {}
        self._to_tune: dict[int, Candidate] = {}  # By idea: its best setting so far.
        self._settings = Counter(store.settings_by_idea())
        self.leaders: dict[str, float] = {}  # The highest speed-up over eager on each workload.
        self._first_seed: Candidate | None = None
        self._has_ordered = False
        limit = config.budget.evaluations
        most = max(1, int(SEED_SHARE * limit)) if models and limit else math.inf
        seeds = list(seeds)
        first = int(min(len(seeds), most, PLANNED_SEEDS if planner else most))
        self._seeds, self._spare_seeds = deque(seeds[:first]), deque(seeds[first:])
        self._opening = min(most, PLANNED_OPENING) if planner and models else len(self._seeds)
        self._told, self._owed_to_bandit = 0, 0.0
        self._rng = np.random.default_rng([config.seed, store.count_evaluated()])

    @property
    def is_opening(self) -> bool:
        """Whether measurements are still to come that an LLM should start from."""
        return self._told < self._opening

    def ask_for_owed(self, busy: Busy) -> Proposal | None:
        """What comes before any choice: a seed, the rest of the opening, or another setting of a new idea."""
        if seed := self._untried(self._seeds):
            return seed
        if self._planner and self._told + len(busy) < self._opening:
            return self._planner.ask_rules(busy, self.grid.thresholds(), self._rng)
        return self._next_setting()

    def ask(self, busy: Busy, with_llm: bool, is_planning: bool = False) -> Proposal | Order | None:
        """None if there is nothing to try for now. `is_planning` says that an LLM is writing or revising the plan."""
        island = int(self._rng.integers(len(self._islands.grids)))
        is_planned = self._owed_to_bandit < 1 and self._planner is not None
        if is_planned and (found := self._planned(busy, with_llm, island)):
            self._owed_to_bandit += 1 / self._config.search.plan_share - 1
            return found
        # The planner will soon have more. The bandit gets its share only, unless time alone is short.
        limits = self._config.budget
        if is_planned and self._models and (limits.evaluations or limits.usd) and (is_planning or any(busy)):
            return None
        self._owed_to_bandit -= not is_planned
        kinds = KINDS if with_llm else ()
        local = self._mutators if self._has_ordered or not kinds else ()  # Even a short run gets to use its model.
        self._has_ordered |= with_llm
        for arm in self._by_mutator.ask([*local, *(f"llm_{kind}" for kind in kinds)], self._rng):
            if found := self._mutation(arm, island, busy) if arm in self._mutators else self._order(arm[4:], island):
                return found
        found = None if is_planned else self._planned(busy, with_llm, island)
        # Where the first seeds were wrong, neither the planner nor the mutators have anything to start from.
        return found or (None if busy or self._models else self._untried(self._spare_seeds))

    def choose_model(self) -> str:
        return self._by_model.ask(self._models, self._rng)[0]

    def tell(self, candidate: Candidate) -> bool:
        """Whether it took a cell. It changes nothing in the store."""
        self._told += 1
        best = max(self.grid.thresholds().values(), default=0.0)
        took_cell = self.grid.tell(candidate)
        for timing in candidate.evaluation.timings if candidate.evaluation else ():
            self.leaders[timing.workload] = max(timing.speedup["eager"].median, self.leaders.get(timing.workload, 0.0))
        for listener in filter(None, (self._islands, self._planner, self._surrogate)):
            listener.tell(candidate)
        if candidate.parents and candidate.cell and candidate.mutator != "tuner":
            self.moves.tell(self._store.candidate(candidate.parents[0]), candidate)
        elif candidate.mutator == "synthesis" and candidate.cell:  # Seeds are changes to the first.
            self._first_seed = self._first_seed or candidate
            self.moves.tell(self._first_seed, candidate)
        if "island" in candidate.genes:
            self._reward(candidate, took_cell, best)
        if "prompt" in candidate.genes:
            self._follow_up(candidate)
        return took_cell

    def settle(self) -> None:
        """Store what follows from all that has been told."""
        if self._planner:
            self._planner.settle()

    def _untried(self, seeds: deque[Proposal]) -> Proposal | None:
        while seeds:
            if self._store.find((seed := seeds.popleft()).source) is None:
                return seed
        return None

    def _planned(self, busy: Busy, with_llm: bool, island: int) -> Proposal | Order | None:
        if self._planner and not self._models:
            return self._planner.ask_rules(busy, self.grid.thresholds(), self._rng)
        if self._planner and with_llm:
            order = self._planner.ask_llm(busy, self.grid.thresholds(), self.choose_model())
            if not order:
                return None
            best = [elite.id for elite in self.grid.elites()[:1] if elite.fitness > order.base or not order.parents]
            return replace(order, island=island, contrast=tuple(best))
        return None

    def _reward(self, candidate: Candidate, took_cell: bool, best: float) -> None:
        """Mostly for a new best, and a little for a new elite. An idea's later settings count for the idea."""
        share = candidate.fitness / best if best else 1.0
        gain = min(5.0, 20 * math.log(max(1.0, share - NOISE))) + took_cell * 0.5 * min(share, 1.0) ** 2
        gain += 0.05 * bool(candidate.fitness)
        limits = self._config.budget
        exchange = limits.usd / limits.evaluations if limits.usd and limits.evaluations else USD_PER_EVALUATION
        cost = 1 + candidate.genes.get("usd", 0.0) / exchange
        author = self._store.candidate(candidate.genes["idea"]) if "idea" in candidate.genes else candidate
        self._by_mutator.tell(author.genes.get("arm", author.mutator), gain, cost)
        if author.is_from_llm:
            self._by_model.tell(author.genes["model"], gain, cost)

    def _follow_up(self, candidate: Candidate) -> None:
        """A failure gets one repair, unless the planner sees to that, and a promising idea a few more settings."""
        if candidate.is_from_llm:
            if candidate.mutator == "llm_repair":
                self._to_repair.pop(candidate.parents[0], None)
            elif candidate.has_fault and "strategy" not in candidate.genes:
                self._to_repair[candidate.id] = candidate
            if candidate.fitness >= WORTH_TUNING * candidate.genes["base"]:
                self._to_tune[candidate.id] = candidate
        elif (idea := candidate.genes["idea"]) in self._to_tune:
            self._to_tune[idea] = max(self._to_tune[idea], candidate, key=lambda setting: setting.fitness)

    def _next_setting(self) -> Proposal | None:
        for idea, best in list(self._to_tune.items()):
            wanted = self._config.search.settings_per_idea - 1 - self._settings[idea]
            if wanted > 0 and (proposal := self.tuner.ask(best, self._rng, wanted)):
                self._settings[idea] += len(proposal.settings) if isinstance(proposal, SweepProposal) else 1
                credit = {
                    name: best.genes[name] for name in ("prompt", "base", "island", "strategy") if name in best.genes
                }
                return replace(proposal, genes=credit | {"idea": idea})
            del self._to_tune[idea]
        return None

    def _mutation(self, name: str, island: int, busy: Busy) -> Proposal | None:
        """With an LLM, whose strategies have the planner's share, synthesis's own come in through its arm."""
        planner = self._planner if self._models and name == "synthesis" else None
        if planner and (proposal := planner.ask_rules(busy, self.grid.thresholds(), self._rng)):
            return replace(proposal, genes=proposal.genes | {"island": island, "arm": name})
        parents = {elite.id: elite for elite in self._islands.ask(island, self._rng) + self.grid.elites()}
        found = filter(None, (self._mutators[name].ask(parent, self._rng) for parent in parents.values()))
        if not (proposals := list(itertools.islice(found, RIVALS if self._surrogate else 1))):
            return None
        surrogate = self._surrogate
        first = surrogate.rank(list(map(surrogate.traits, proposals)), self._rng)[0] if surrogate else 0
        return replace(proposals[first], genes=proposals[first].genes | {"island": island})

    def _order(self, kind: str, island: int) -> Order | None:
        elites, best = self._islands.ask(island, self._rng), self.grid.elites()
        order = Order(kind, self.choose_model(), island=island)
        if kind == "repair":
            failed = self._to_repair.popitem()[1] if self._to_repair else None
            return failed and replace(
                order, parents=(failed.id,), base=failed.genes["base"], island=failed.genes["island"]
            )
        if kind == "write":
            return replace(order, base=best[0].fitness if best else 1.0, contrast=tuple(elite.id for elite in best[:2]))
        parents = [elite for elite in elites if elite.cell and elite.cell[1]][:2] if kind == "cross" else elites[:1]
        if len(parents) < (2 if kind == "cross" else 1) or not (cell := parents[0].cell):
            return None
        others = [elite for elite in self._islands.grids[island].elites() if elite not in parents]
        unlike = sorted(others[1:], key=lambda elite: -_distance(elite, parents[0]) * elite.fitness)
        return replace(
            order,
            parents=tuple(parent.id for parent in parents),
            base=max(parent.fitness for parent in parents),
            contrast=() if kind == "cross" else tuple(elite.id for elite in others[:1] + unlike[:1]),
            target=self.moves.target(cell, self.grid.thresholds(), self._rng) if kind == "move" else None,
            hints=self.moves.hints(cell),
        )


def _distance(a: Candidate, b: Candidate) -> int:
    return sum(one != other for one, other in zip(a.cell or (), b.cell or (), strict=True))
