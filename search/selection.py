"""What to try next. All that this knows it has been told, so it is rebuilt by telling it a run's candidates again."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..archive import Candidate, Episode, Proposal, Store
from ..archive.grid import Grid
from ..archive.plan import NOISE
from ..conf import Config
from ..mutators.interface import Mutator, Parents
from ..mutators.llm.order import Order
from ..mutators.surrogate import Surrogate
from ..mutators.tuner import SweepProposal, Tuner
from .bandit import Bandit
from .islands import Islands
from .planner.planner import Planner

SEED_SHARE = 1 / 3  # With an LLM, what comes before its first call gets at most this much of the evaluations.
PLANNED_SEEDS, PLANNED_OPENING = 2, 10  # The planner takes over after the best guess and the reference.
WORTH_TUNING = 0.6  # Of the fitness that an idea was to beat.
USD_PER_EVALUATION = 0.1  # How dollars weigh against evaluations, where the budget does not say.
TOKENS_PER_EVALUATION = 20_000  # Likewise, for a model with no price.
PRIORS = {"tuner": 0.4, "synthesis": 0.3, "llm_agent": 2.0, "llm_cross": 0.3, "llm_move": 0.3, "llm_repair": 2.0}

Busy = Sequence[int | None]  # For each candidate or episode that is under way, its strategy.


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
        self._mutators, self._planner, self._surrogate = mutators, planner, surrogate
        self.grid = Grid()
        self._islands = Islands(config.search.islands, config.search.migrate_every)
        self._by_mutator, self._by_model = Bandit(PRIORS), Bandit()
        self._to_tune: dict[int, Candidate] = {}  # By idea: its best setting so far.
        self._settings = Counter(store.settings_by_idea())
        self.leaders: dict[str, float] = {}  # The highest speed-up over eager on each workload.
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
        setting = self._next_setting()
        if self._planner and not setting:
            self._planner.hand_over(busy)
        return setting

    def ask(
        self, busy: Busy, with_llm: bool, is_planning: bool = False, may_design: bool = True
    ) -> Proposal | Order | None:
        """None if there is nothing to try for now.

        `is_planning` says that an LLM is writing or revising the plan. Without `may_design`, no new design is ordered.
        """
        island, planner = int(self._rng.integers(len(self._islands.grids))), self._planner
        is_planned = self._owed_to_bandit < 1 and planner is not None
        if is_planned and (found := self._planned(busy, with_llm, island, may_design)):
            self._owed_to_bandit += 1 / self._config.search.plan_share - 1
            return found
        # The planner will soon have more. The bandit gets its share only, unless time alone is short.
        if is_planned and self._models and self._config.budget.is_scarce and (is_planning or any(busy)):
            return None
        self._owed_to_bandit -= not is_planned
        may_order = with_llm and not (planner and planner.has_refinement_due)
        found = self._mutation(island, busy, may_order, may_design)
        found = found or (None if is_planned else self._planned(busy, with_llm, island, may_design))
        # Where the first seeds were wrong, neither the planner nor the mutators have anything to start from.
        return found or (None if busy or self._models else self._untried(self._spare_seeds))

    def sweep_of(self, parent: Candidate) -> SweepProposal | None:
        """The settings that the tuner would try next."""
        return self.tuner.sweep(parent, self._rng)

    def choose_model(self) -> str:
        return self._by_model.ask(self._models, self._rng)[0]

    def tell(self, candidate: Candidate) -> bool:
        """Whether it took a cell. It changes nothing in the store."""
        self._told += 1
        best = max(self.grid.thresholds().values(), default=0.0)
        took_cell = self.grid.tell(candidate)
        for timing in candidate.evaluation.timings if candidate.evaluation else ():
            self.leaders[timing.workload] = max(timing.speedup["eager"].median, self.leaders.get(timing.workload, 0.0))
        for listener in filter(None, (self._islands, self._planner, self._surrogate, *self._mutators.values())):
            listener.tell(candidate)
        if "island" in candidate.genes:
            self._reward(candidate, took_cell, best)
        if "prompt" in candidate.genes and "episode" not in candidate.genes:
            self._follow_up(candidate)
        return took_cell

    def tell_episode(self, episode: Episode) -> None:
        """One of `llm_agent` that has ended. Its last turns gained nothing, and its best kernel may want tuning."""
        last = [self._store.transcript.call(turn) for turn in episode.turns[episode.charged :]]
        cost = self._in_evaluations(sum(call.usd or 0.0 for call in last), sum(call.new_tokens for call in last))
        self._by_mutator.tell(episode.mutator, 0.0, cost)
        self._by_model.tell(episode.about["model"], 0.0, cost)
        made = list(map(self._store.candidate, episode.candidates))
        best = max(made, key=lambda candidate: candidate.fitness, default=None)
        if best and best.is_from_llm and not any(candidate.mutator == "tuner" for candidate in made):
            self._follow_up(best)
        if self._planner and (strategy := episode.about["order"]["strategy"]):
            self._planner.conclude(strategy, episode.report or episode.ending)

    def settle(self) -> None:
        """Store what follows from all that has been told."""
        if self._planner:
            self._planner.settle()

    def _untried(self, seeds: deque[Proposal]) -> Proposal | None:
        while seeds:
            if self._store.find((seed := seeds.popleft()).source) is None:
                return seed
        return None

    def _planned(self, busy: Busy, with_llm: bool, island: int, may_design: bool) -> Proposal | Order | None:
        if self._planner and not self._models:
            return self._planner.ask_rules(busy, self.grid.thresholds(), self._rng)
        if self._planner and with_llm:
            limits = self._config.budget  # A second design costs as much as the first, and the review may prune it.
            may_design &= not (limits.usd or limits.tokens) or not self._planner.awaits_first_review
            order = self._planner.ask_llm(busy, self.grid.thresholds(), self.choose_model(), may_design)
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
        cost = 1 + self._in_evaluations(candidate.genes.get("usd", 0.0), candidate.genes.get("tokens", 0))
        author = self._store.candidate(candidate.genes["idea"]) if "idea" in candidate.genes else candidate
        arm = "llm_agent" if "episode" in author.genes else author.genes.get("arm", author.mutator)
        self._by_mutator.tell(arm, gain, cost)
        if "model" in author.genes:
            self._by_model.tell(author.genes["model"], gain, cost)

    def _in_evaluations(self, usd: float, tokens: int) -> float:
        limits = self._config.budget
        exchange = limits.usd / limits.evaluations if limits.usd and limits.evaluations else USD_PER_EVALUATION
        return usd / exchange or tokens / TOKENS_PER_EVALUATION

    def _follow_up(self, candidate: Candidate) -> None:
        """A promising idea gets a few more settings."""
        if candidate.is_from_llm:
            if candidate.fitness >= WORTH_TUNING * candidate.genes["base"]:
                self._to_tune[candidate.id] = candidate
        elif (idea := candidate.genes["idea"]) in self._to_tune:
            self._to_tune[idea] = max(self._to_tune[idea], candidate, key=lambda setting: setting.fitness)

    def _next_setting(self) -> Proposal | None:
        for idea, best in list(self._to_tune.items()):
            wanted = self._config.search.settings_per_idea - 1 - self._settings[idea]
            if wanted > 0 and (proposal := self.tuner.vary(best, self._rng, wanted)):
                self._settings[idea] += len(proposal.settings) if isinstance(proposal, SweepProposal) else 1
                credit = {
                    name: best.genes[name] for name in ("prompt", "base", "island", "strategy") if name in best.genes
                }
                return replace(proposal, genes=credit | {"idea": idea})
            del self._to_tune[idea]
        return None

    def _mutation(self, island: int, busy: Busy, may_order: bool, may_design: bool) -> Proposal | Order | None:
        ordering = [name for name in self._mutators if name.startswith("llm")]
        arms = [name for name in self._mutators if may_order or name not in ordering]
        arms = self._by_mutator.ask([name for name in arms if may_design or name != "llm_write"], self._rng)
        if may_order and not self._has_ordered:  # Even a short run gets to use its model, and that its tools.
            arms.sort(key=lambda name: (name not in ordering, name != "llm_agent"))
            self._has_ordered = True
        model = self.choose_model() if may_order else ""
        parents = Parents(island, self._islands.ask(island, self._rng), self.grid.elites(), model)
        for arm in arms:
            # With an LLM, whose strategies have the planner's share, synthesis's own come in through its arm.
            planner = self._planner if self._models and arm == "synthesis" else None
            if planner and (proposal := planner.ask_rules(busy, self.grid.thresholds(), self._rng)):
                return replace(proposal, genes=proposal.genes | {"island": island, "arm": arm})
            if found := self._mutators[arm].ask(parents, self._rng):
                return found
        return None
