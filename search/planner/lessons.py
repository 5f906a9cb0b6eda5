"""What a run takes from the memory that runs share, and what it leaves there."""

import math
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict

from ...archive import Candidate, Store
from ...archive.memory import Lesson, Memory, Situation
from ...conf import MemoryConfig, UsageError


class Lessons:
    """A memory that cannot be used is reported through `note`, and the run goes on without it."""

    def __init__(self, store: Store, config: MemoryConfig, situation: Situation, note: Callable[[str], None]) -> None:
        self._store, self._situation, self._note = store, situation, note
        self._memory = Memory(config.file) if config.enabled else None

    def recall(self) -> list[tuple[Lesson, float]]:
        """What the memory held when the run first asked. The run keeps that, so a resume plans as it did."""
        if not self._memory:
            return []
        if self._store.get("recalled") is None:
            try:
                self._store.set(
                    recalled=[(asdict(lesson), weight) for lesson, weight in self._memory.recall(self._situation)]
                )
            except UsageError as error:
                self._give_up(error)
        return [(Lesson(**fields), weight) for fields, weight in self._store.get("recalled", [])]

    def leave(self) -> None:
        """For when the winner has been confirmed. Until then, any figure may be luck."""
        if not self._memory:
            return
        if self._store.get("id") is None:
            self._store.set(id=uuid.uuid4().hex)
        try:
            self._memory.add(self._learned(), replacing=self._store.get("id"))
        except UsageError as error:
            self._give_up(error)

    def _learned(self) -> Iterator[Lesson]:
        """By each candidate's latest figure. One above the winner's confirmed figure counts as that."""
        store = self._store
        run, task, plan, best = store.get("id"), store.task.name, store.plan(store.comparable()), store.best()
        winner = best.candidate if best and best.is_confirmed else None
        ceiling, fallen = winner.fitness if winner else math.inf, store.corrections.fallen

        def is_doubtful(candidate: Candidate) -> bool:
            """Timed once, on a busy machine, in a run where that has been seen to mislead."""
            return bool(fallen and candidate.load_warning) and candidate.id not in fallen and candidate != winner

        for strategy in plan.strategies.values():
            evidence, move = plan.evidence[strategy.id], strategy.recipe.get("move")
            if not evidence.candidates:
                continue
            first = evidence.candidates[0]
            if move and first.mutator == "synthesis" and first.fitness:  # The move alone, before any tuning.
                name, text, reached = move, "", first
            elif strategy.author == "llm" and (evidence.best or strategy.state == "closed"):
                name, text, reached = "", f"{strategy.intent} {strategy.lesson}".strip(), evidence.best
            else:
                continue
            if reached and is_doubtful(reached):
                continue
            outcome = {"move": name, "title": strategy.title, "text": text}
            gain = reached and min(reached.fitness, ceiling) / min(first.genes["base"], ceiling)
            yield Lesson(run, strategy.id, task, **asdict(self._situation), **outcome, gain=gain)

    def _give_up(self, error: UsageError) -> None:
        self._note(f"{error} The run does without it.")
        self._memory = None
