"""Choosing among the plan's strategies, and closing those that stagnate."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np

from ...archive import Candidate, Plan, Proposal, Store, Strategy
from ...archive.plan import NOISE
from ...conf import SearchConfig
from ...evaluators import Cell
from ...mutators.llm.order import Order
from .calibration import Calibration
from .rule_author import WORTH_BUILDING_ON, RuleAuthor

# A strategy's promise is the logarithm of a fitness. These are added to it.
OPTIMISM, BOLDNESS = 1.0, 0.15  # For each unit of doubt, and more for each evaluation since the run last gained.
LLM_DOUBT = 0.25  # About a design family that has had no attempt.
PRIORITY = 0.3  # Between a priority of 0 and one of 1.
FAILURE = 0.3  # For each unit of the logarithm of its chance to come right.
STEP = -0.05  # For each strategy that must be finished before a promising one can start.
EMPTY_PULL = 0.03  # For an empty or weak cell, for each such evaluation.
LONGEST_STALL = 20

FADING = 0.6  # What is left of the doubt about a strategy after each attempt that gains nothing.
MOST_REPAIRS = 2  # In a row. Then the strategy is attempted afresh.
SHOWN_STEPS = 4


class Planner:
    """`tell` changes nothing in the store, so a run's candidates can be told again. `settle` draws the conclusions."""

    def __init__(self, store: Store, plan: Plan, rules: RuleAuthor, config: SearchConfig) -> None:
        self._store, self.plan, self._rules, self._config = store, plan, rules, config
        self.calibrations = {"llm": Calibration(), "rules": Calibration()}
        self.best = 0.0
        self._stalled, self._has_llm_evidence, self._has_episodes = 0, False, False
        self._effort = Counter[int]()  # Evaluations, by design family.
        self._families: dict[int, int] = {}
        self._uncounted = [strategy.id for strategy in plan.strategies.values() if strategy.state == "closed"]

    def tell(self, candidate: Candidate) -> None:
        self._stalled = 0 if candidate.fitness > self.best * (1 + NOISE) else self._stalled + 1
        self.best = max(self.best, candidate.fitness)
        if strategy := self.plan.tell(candidate):
            self._effort[self._family(strategy)] += 1
            self._has_llm_evidence |= strategy.author == "llm"
            self._has_episodes |= "episode" in candidate.genes
        self._rules.tell(candidate)

    def settle(self) -> None:
        for strategy in self.plan.live("llm") + self.plan.live("rules"):
            if strategy.state == "active" and self._has_stagnated(strategy):
                self._end(strategy)
        while self._uncounted:
            strategy = self.plan.strategies[self._uncounted.pop()]
            self.calibrations[strategy.author].tell(strategy, self.plan.evidence[strategy.id].measured)
        self._rules.revise(self.best)

    def ask_rules(
        self, busy: Collection[int | None], thresholds: Mapping[Cell, float], rng: np.random.Generator
    ) -> Proposal | None:
        """An attempt at the most promising of synthesis's strategies. Those in `busy` have one under way."""
        free = [strategy for strategy in self.plan.live("rules") if strategy.id not in busy]
        for strategy in sorted(free, key=lambda move: -self._promise(move, thresholds)):
            takes_cell = strategy.state == "open" and strategy.target not in thresholds
            found = self._rules.attempt(strategy, 1e-9 if takes_cell else self.best, rng)
            if isinstance(found, Proposal):
                self._begin(strategy)
                return found
            self._end(strategy, found)
        return None

    def ask_llm(
        self, busy: Collection[int | None], thresholds: Mapping[Cell, float], model: str, may_design: bool = True
    ) -> Order | None:
        """The next attempt at one of the LLM's strategies, or the first at a new one if there is room for it.

        The run's second design waits for the first to be measured, which shows what the task is like.
        """
        live = self.plan.live("llm")
        active = [strategy for strategy in live if strategy.state == "active"]
        ready = [strategy for strategy in active if strategy.id not in busy]
        may_design &= self._has_llm_evidence or len(ready) == len(active)
        if len(active) < self._config.strategies:
            begins = [strategy for strategy in live if strategy.state == "open" and self._can_begin(strategy)]
            ready += [strategy for strategy in begins if strategy.parent or may_design]
        if not ready:
            return None
        strategy = max(ready, key=lambda option: self._outlook(option, thresholds))
        self._begin(strategy)
        return self._order(strategy, model)

    @property
    def has_refinement_due(self) -> bool:
        """Whether the plan says how to go on from a right kernel. Asking for just a faster one would be worse."""
        return any(self._is_due(strategy) for strategy in self.plan.live("llm"))

    @property
    def awaits_first_review(self) -> bool:
        """Whether an agent has begun, and the plan's author has yet to see how any of its strategies ended."""
        return self._has_episodes and not any(strategy.is_reviewed for strategy in self.plan.newest("llm"))

    def hand_over(self, busy: Collection[int | None]) -> None:
        """Close the strategies that have a right kernel, and a planned refinement that waits for it."""
        for strategy in filter(self._is_due, self.plan.live("llm")):
            parent = self.plan.strategies[strategy.parent or 0]
            if parent.state == "active" and parent.id not in busy:
                self._end(parent)

    def conclude(self, number: int, report: str) -> None:
        """An episode goes on until its agent sees no more gain, so it is a strategy's only attempt."""
        if (strategy := self.plan.strategies[number]).state == "active":
            self.plan.save(strategy, state="closed", lesson=f"Its engineer's report: {report}")
            self._uncounted.append(number)

    def _is_due(self, strategy: Strategy) -> bool:
        return bool(strategy.state == "open" and strategy.parent and self.plan.evidence[strategy.parent].best)

    def _begin(self, strategy: Strategy) -> None:
        if strategy.state == "open":
            self.plan.save(strategy, state="active")

    def _end(self, strategy: Strategy, lesson: str = "") -> None:
        was_tried = bool(self.plan.evidence[strategy.id].candidates)
        self.plan.save(strategy, state="closed" if was_tried else "pruned", lesson=lesson or strategy.lesson)
        self._uncounted += [strategy.id] if was_tried else []

    def _has_stagnated(self, strategy: Strategy) -> bool:
        evidence, patience = self.plan.evidence[strategy.id], self._config.patience
        if (
            strategy.author == "rules"
            and evidence.candidates
            and self._rules.reached(strategy) < WORTH_BUILDING_ON * self.best
        ):
            return True
        # A kernel that is right has had its chance, but a bug says little about an idea.
        return evidence.stale >= (math.ceil(patience / 2) if evidence.best else patience)

    def _can_begin(self, strategy: Strategy) -> bool:
        """A refinement waits until its parent has ended and its author has seen how."""
        return strategy.parent is None or self.plan.strategies[strategy.parent].is_reviewed

    def _outlook(self, strategy: Strategy, thresholds: Mapping[Cell, float]) -> float:
        """A slower step is worth as much as what it leads to."""
        children = (self.plan.strategies[number] for number in self.plan.children[strategy.id])
        later = (self._outlook(child, thresholds) + STEP for child in children if child.is_live)
        return max([self._promise(strategy, thresholds), *later])

    def _promise(self, strategy: Strategy, thresholds: Mapping[Cell, float]) -> float:
        evidence, calibration = self.plan.evidence[strategy.id], self.calibrations[strategy.author]
        stalled = min(self._stalled, LONGEST_STALL)
        if strategy.author == "rules":
            doubt, reached = self._rules.doubt(strategy), self._rules.reached(strategy)
        else:
            doubt, reached = LLM_DOUBT / math.sqrt(1 + self._effort[self._family(strategy)]), evidence.measured
        promise = (OPTIMISM + BOLDNESS * stalled) * doubt * FADING**evidence.stale + PRIORITY * (
            strategy.priority - 0.5
        )
        if reached:
            return promise + math.log(reached)
        if (
            strategy.target
            and (threshold := thresholds.get(strategy.target, 0.0)) < WORTH_BUILDING_ON * strategy.predicted
        ):
            promise += EMPTY_PULL * stalled * (0.5 if threshold else 1)
        return promise + calibration.expected(strategy) + FAILURE * math.log(calibration.chance(strategy))

    def _family(self, strategy: Strategy) -> int:
        if strategy.id not in self._families:
            self._families[strategy.id] = list(self.plan.lineage(strategy))[-1].id
        return self._families[strategy.id]

    def _order(self, strategy: Strategy, model: str) -> Order:
        evidence = self.plan.evidence[strategy.id]
        start = evidence.best or self._start(strategy)
        failures = list(itertools.takewhile(lambda attempt: attempt.has_fault, reversed(evidence.attempts)))
        steps = list(itertools.islice(self.plan.lineage(strategy), SHOWN_STEPS))[::-1]
        if len(failures) % (MOST_REPAIRS + 1):
            kind, parents = "repair", (failures[0].id,)
        else:
            kind, parents = "refine" if evidence.best else "plan", (start.id,) if start else ()
        return Order(
            kind,
            model,
            parents,
            base=(start and start.fitness) or self.best or 1.0,
            target=strategy.target,
            strategy=strategy.id,
            steps=tuple(f"{step.title}: {step.intent}" for step in steps),
            attempts=tuple(attempt.id for attempt in evidence.attempts[-SHOWN_STEPS:]),
        )

    def _start(self, strategy: Strategy) -> Candidate | None:
        """The kernel that it names, or else the nearest that an ancestor reached or named."""
        for step in self.plan.lineage(strategy):
            if best := self.plan.evidence[step.id].best:
                return best
            if step.start and (named := self._store.candidate(step.start)).fitness:
                return named
        return None
