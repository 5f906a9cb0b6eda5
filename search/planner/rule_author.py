"""The author of strategies that needs no LLM. Each of its strategies is one structure, reached by one move."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from statistics import fmean

import numpy as np

from ...archive import Candidate, Plan, Proposal, Store, Strategy
from ...archive.memory import Lesson
from ...evaluators import Limit, Roofline
from ...mutators.surrogate import Surrogate
from ...mutators.synthesis import Move, Structures
from ...mutators.tuner import Tuner

WORTH_BUILDING_ON = 0.75  # Of the best fitness. A slower step than the best may still lead past it.
TUNING_GAIN, TUNING_DOUBT = 0.03, 0.08  # What other settings should bring. These are logarithms, like all gains.
OUTCOME_SCATTER, MEMORY_SCATTER = 0.1, 0.15  # Of one move's gain, between structures and between runs.
MOST_MEMORY = 4.0  # The weight of all lessons on one move, so that this run's outcomes can still overrule them.


class Beliefs:
    """What each move gains: a normal prior from the roofline, updated by memory and by this run's outcomes."""

    def __init__(self, rooflines: Sequence[Roofline], recalled: Iterable[tuple[Lesson, float]]) -> None:
        self._limits: list[Limit] = [roofline.limit for roofline in rooflines]
        self._outcomes: dict[str, list[float]] = defaultdict(list)
        self._lessons: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for lesson, weight in recalled:
            if lesson.move and lesson.gain:
                self._lessons[lesson.move].append((math.log(lesson.gain), weight))

    def tell(self, move: Move, gain: float) -> None:
        self._outcomes[move.name].append(gain)
        self._outcomes[move.reverse.name].append(-gain)

    def of(self, move: Move) -> tuple[float, float]:
        """The gain to expect, and the doubt about it."""
        mean, doubt = map(fmean, zip(*map(move.prior, self._limits), strict=True))
        lessons = self._lessons[move.name] + [(-gain, weight) for gain, weight in self._lessons[move.reverse.name]]
        share = MOST_MEMORY / max(MOST_MEMORY, sum(weight for _, weight in lessons))
        evidence = [(mean, doubt**-2), *((gain, OUTCOME_SCATTER**-2) for gain in self._outcomes[move.name])]
        evidence += [(gain, (share * weight) ** 2 / share / MEMORY_SCATTER**2) for gain, weight in lessons]
        precision = sum(weight for _, weight in evidence)
        return sum(gain * weight for gain, weight in evidence) / precision, precision**-0.5


class RuleAuthor:
    def __init__(
        self,
        store: Store,
        plan: Plan,
        structures: Structures,
        beliefs: Beliefs,
        tuner: Tuner,
        surrogate: Surrogate | None,
    ) -> None:
        self._store, self._plan, self._structures = store, plan, structures
        self._beliefs, self._tuner, self._surrogate = beliefs, tuner, surrogate
        self._best: dict[str | None, Candidate] = {}  # By structure, whichever mutator found it.
        own = [strategy for strategy in plan.strategies.values() if strategy.author == "rules"]
        self._planned = {self._structure(strategy.recipe["schedule"]): strategy.id for strategy in own}
        self._has_news = True

    def tell(self, candidate: Candidate) -> None:
        if "schedule" not in candidate.genes or not candidate.fitness:
            return
        structure = self._structure(candidate.genes["schedule"])
        if structure not in self._best or candidate.fitness > self._best[structure].fitness:
            self._best[structure], self._has_news = candidate, True
        strategy = self._plan.strategies.get(candidate.genes.get("strategy", 0))
        if candidate.mutator == "synthesis" and strategy and (move := self.move_of(strategy)):
            self._beliefs.tell(move, math.log(candidate.fitness / candidate.genes["base"]))

    def revise(self, best: float) -> None:
        """Open the moves from each structure that is worth building on, and bring predictions up to date."""
        if not self._has_news or not self._best:
            return
        self._has_news = False
        own_best = max(best.fitness for best in self._best.values())
        for structure, kernel in self._best.items():
            if kernel.fitness >= WORTH_BUILDING_ON * own_best:
                self._build_on(self._planned.get(structure) or self._adopt(kernel, best), kernel, best)
        for strategy in self._plan.live("rules"):
            if strategy.state == "open" and (kernel := self._start(strategy)):
                predicted = self._prediction(kernel, self.move_of(strategy))
                if abs(predicted / strategy.predicted - 1) > 0.01:
                    self._plan.save(strategy, predicted=predicted, base=best, start=kernel.id)

    def reached(self, strategy: Strategy) -> float:
        """The best fitness of its structure, which may have been found outside the plan."""
        return best.fitness if (best := self._best.get(self._structure(strategy.recipe["schedule"]))) else 0.0

    def doubt(self, strategy: Strategy) -> float:
        """About the gain of its next attempt."""
        move = self.move_of(strategy) if strategy.state == "open" else None
        return self._beliefs.of(move)[1] if move else TUNING_DOUBT

    def attempt(self, strategy: Strategy, threshold: float, rng: np.random.Generator) -> Proposal | str:
        """The structure itself, and then other settings of it. Else why there is no more to try."""
        if kernel := self._best.get(self._structure(strategy.recipe["schedule"])):
            proposal = self._tuner.vary(kernel, rng)
        elif kernel := self._start(strategy):
            schedule = self._structures.schedule(**strategy.recipe["schedule"])
            proposal = self._structures.proposal(schedule, (kernel.id,), self._store.source(kernel.id))
        else:
            return "It has no measured kernel to start from."
        if not proposal or self._store.find(proposal.source):
            return "Every setting has been tried."
        forecasts = self._surrogate and self._surrogate.forecast([self._surrogate.traits(proposal)])
        if forecasts and forecasts[0].rules_out(threshold):
            return f"The surrogate is sure that it cannot gain: it forecasts {math.exp(forecasts[0].mean):.2f}x."
        return replace(proposal, genes=proposal.genes | {"strategy": strategy.id, "base": kernel.fitness})

    def move_of(self, strategy: Strategy) -> Move | None:
        """None for a strategy that only tunes, or is an LLM's."""
        if "origin" not in (recipe := strategy.recipe):
            return None
        return Move(
            self._structures.schedule(**recipe["origin"]), recipe["choice"], recipe["schedule"][recipe["choice"]]
        )

    def _adopt(self, kernel: Candidate, best: float) -> int:
        """An elite that the plan did not lead to becomes a design family."""
        schedule = kernel.genes["schedule"]
        title, intent = f"Tune candidate {kernel.id}", str(self._structures.schedule(**schedule))
        predicted, recipe = self._prediction(kernel, None), {"schedule": schedule}
        return self._add(
            Strategy(None, "rules", title, intent, kernel.cell, 1, predicted, best, 0.5, kernel.id, recipe)
        )

    def _build_on(self, parent: int, kernel: Candidate, best: float) -> None:
        assert kernel.cell
        is_family = self._plan.strategies[parent].parent is None
        for move in self._structures.schedule(**kernel.genes["schedule"]).moves():
            if (structure := self._structures.source(move.schedule)) and structure not in self._planned:
                strategy = Strategy(
                    None if move.changes_design and is_family else parent,
                    "rules",
                    move.option.title,
                    str(move.schedule),
                    move.target(kernel.cell),
                    difficulty=1,
                    predicted=self._prediction(kernel, move),
                    base=best,
                    priority=0.5,
                    start=kernel.id,
                    recipe={"schedule": asdict(move.schedule), "origin": asdict(move.origin)}
                    | {"choice": move.choice, "move": move.name},
                )
                self._add(strategy)

    def _add(self, strategy: Strategy) -> int:
        self._planned[self._structure(strategy.recipe["schedule"])] = number = self._plan.save(strategy).id
        return number

    def _start(self, strategy: Strategy) -> Candidate | None:
        return self._best.get(self._structure(strategy.recipe.get("origin", strategy.recipe["schedule"])))

    def _prediction(self, start: Candidate, move: Move | None) -> float:
        return start.fitness * math.exp(self._beliefs.of(move)[0] if move else TUNING_GAIN)

    def _structure(self, schedule: dict) -> str | None:
        return self._structures.source(self._structures.schedule(**schedule))
