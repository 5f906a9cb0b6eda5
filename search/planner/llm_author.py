"""The LLM as the plan's author: it builds the tree, and revises it as strategies close."""

import contextlib
import itertools
import math
from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import Any

from ...archive import Call, Store
from ...archive.grid import Grid
from ...archive.memory import Lesson
from ...conf import UsageError
from ...evaluators import AXES, Cell
from ...mutators.llm.edits import Unusable
from ...mutators.llm.mutator import Llm, Outcome
from ...mutators.llm.order import Order
from ...mutators.llm.prompt import Shown, render
from .edits import MOST_OPEN, Draft, edits_in
from .planner import Planner
from .rule_author import WORTH_BUILDING_ON

PAUSE = 4  # The LLM's candidates between calls for a plan that has run dry. It doubles with each that adds nothing.
MOST_LESSONS, MOST_ELITES, MOST_ENDED, MOST_JUDGED = 8, 8, 24, 60


class LlmAuthor:
    def __init__(
        self,
        store: Store,
        planner: Planner,
        grid: Grid,
        llm: Llm,
        recalled: Iterable[tuple[Lesson, float]],
    ) -> None:
        self._store, self._planner, self._plan, self._grid, self._llm = store, planner, planner.plan, grid, llm
        written = [(lesson, weight) for lesson, weight in recalled if not lesson.move]
        written.sort(key=lambda pair: -pair[1] * (0.1 + abs(math.log(pair[0].gain or 1))))
        self._lessons = [lesson for lesson, _ in written[:MOST_LESSONS]]
        answered = store.transcript.replies("plan")
        last_insert = max((strategy.recipe.get("call", 0) for strategy in self._plan.strategies.values()), default=0)
        self._fruitless = sum(number > last_insert for number, _, _ in answered)
        self._asked_at: int | None = answered[-1][1]["children"] if answered else None

    def ask(self, model: str, left: int | None) -> Call | None:
        """A call for the first plan or for a revision, if one is due. `left` evaluations remain."""
        is_dry = self._asked_at is None or self._llm.children >= self._asked_at + PAUSE * 2**self._fruitless
        if not self._plan.unreviewed and not (is_dry and not self._plan.live("llm")):
            return None
        self._asked_at = self._llm.children
        return self._call(model, left, None)

    def use(self, call: Call) -> Outcome:
        """A refused reply is sent back once, with the reason. After that the search goes on without it."""
        if call.reply is None:  # The prompt was too long, and the model's room has shrunk.
            return Outcome(then=self._call(call.model, call.about["left"], None))
        outcome, before = Outcome(), len(self._plan.strategies)
        try:
            draft = Draft(self._plan, self._planner.best or 1.0, call.id, call.about["open"], self._is_right)
            draft.apply(edits_in(call.reply))
            draft.commit()
        except Unusable as fault:
            outcome = self._as_kernel(call)
            if not outcome.proposal and not call.about["is_second"]:
                cut = " The reply was cut at the token limit: write less." if call.is_cut else ""
                return Outcome(then=self._call(call.model, call.about["left"], (call.reply, f"{fault}{cut}")))
        self._fruitless = 0 if len(self._plan.strategies) > before else self._fruitless + 1
        self._mark_reviewed(call.about["closed"])
        return outcome

    def _as_kernel(self, call: Call) -> Outcome:
        """A model that went straight to writing has been paid for it, so that is taken."""
        about = {"order": asdict(Order("write", call.model, base=self._planner.best or 1.0)), "prompt": 1}
        outcome = self._llm.use(replace(call, purpose="mutate", about=about))
        return Outcome() if outcome.fault else outcome

    def _mark_reviewed(self, numbers: Iterable[int]) -> None:
        for number in list(numbers):
            self._plan.save(self._plan.strategies[number], is_reviewed=True)

    def _is_right(self, number: int) -> bool:
        with contextlib.suppress(UsageError):
            return bool(self._store.candidate(number).fitness)
        return False

    def _call(self, model: str, left: int | None, refused: tuple[str, str] | None) -> Call | None:
        closed = sorted(self._plan.unreviewed)
        context = self._context(closed) | {"left": left, "refused": refused}
        if model not in self._llm.models or not (prompt := render("plan", self._llm.models[model].room, **context)):
            self._fruitless += 1
            self._mark_reviewed(closed)
            return None
        about = {
            "open": [strategy.id for strategy in self._plan.live("llm") if strategy.state == "open"],
            "closed": closed,
        }
        return Call(
            "plan", model, prompt, about | {"children": self._llm.children, "left": left, "is_second": bool(refused)}
        )

    def _context(self, closed: list[int]) -> dict[str, Any]:
        plan, elites = self._plan, self._grid.elites()
        ended = list(
            itertools.islice((strategy for strategy in plan.newest("llm") if not strategy.is_live), MOST_JUDGED)
        )
        wanted = [*plan.live("llm"), *ended[:MOST_ENDED]]
        shown = {step.id for strategy in wanted for step in itertools.islice(plan.lineage(strategy), 6)} | {*closed}
        judged = [strategy for strategy in ended if strategy.state == "closed" and plan.evidence[strategy.id].measured]
        return {
            "setting": self._llm.setting,
            "baselines": self._llm.baselines,
            "best": Shown(elites[0], self._store.source(elites[0].id)) if elites else None,
            "elites": elites[1:MOST_ELITES],
            "moves": [move for move in plan.newest("rules") if plan.evidence[move.id].measured][::-1][:MOST_ENDED],
            "gaps": self._gaps(),
            "lessons": self._lessons,
            "tree": list(plan.walk(shown)),
            "evidence": plan.evidence,
            "closed": closed,
            "record": [(plan.evidence[strategy.id].measured or 0) / strategy.predicted for strategy in judged],
            "MOST_OPEN": MOST_OPEN,
        }

    def _gaps(self) -> list[tuple[Cell, float | None]]:
        """The empty and weak cells next to the best kernel's, but for those at an axis's lowest level."""
        if not (elites := self._grid.elites()) or not (cell := elites[0].cell):
            return []
        thresholds, gaps = self._grid.thresholds(), []
        for axis, levels in enumerate(AXES.values()):
            for level in range(1, len(levels)):
                memory, compute, parallelism = (level if i == axis else at for i, at in enumerate(cell))
                near = memory, compute, parallelism
                if compute and thresholds.get(near, 0.0) < WORTH_BUILDING_ON * elites[0].fitness:
                    gaps.append((near, thresholds.get(near)))
        return gaps
