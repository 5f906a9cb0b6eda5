"""What a run takes from the memory that runs share, and what it leaves there."""

import ast
import math
import uuid
from collections.abc import Callable, Iterator
from dataclasses import asdict

from ...archive import Candidate, Store
from ...archive.memory import Example, Lesson, Memory, Situation
from ...conf import MemoryConfig, UsageError

SIMILAR = 0.5  # Of the names that either of two references calls, the share that both must.
LONGEST_EXAMPLE = 16_000  # Characters.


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

    def example(self) -> Example | None:
        """The best kernel of the most similar task, as the memory had it when the run first asked."""
        if self._memory and self._store.get("example") is None:
            try:
                found = self._most_similar(self._memory.examples())
                self._store.set(example=asdict(found) if found else {})
            except UsageError as error:
                self._give_up(error)
        return Example(**fields) if self._memory and (fields := self._store.get("example")) else None

    def leave(self) -> None:
        """For when the winner has been confirmed. Until then, any figure may be luck."""
        if not self._memory:
            return
        if self._store.get("id") is None:
            self._store.set(id=uuid.uuid4().hex)
        try:
            self._memory.add(self._learned(), replacing=self._store.get("id"))
            self._memory.add_examples(self._winner())
        except UsageError as error:
            self._give_up(error)

    def _most_similar(self, examples: list[Example]) -> Example | None:
        own, situation = _calls_in(self._store.task.source), self._situation

        def likeness(example: Example) -> float:
            other = set(example.calls.split())
            is_alike = (example.backend, example.operator) == (situation.backend, situation.operator)
            return len(own & other) / len(own | other) if is_alike and own else 0.0

        similar = [example for example in examples if likeness(example) >= SIMILAR]
        return max(similar, key=lambda e: (likeness(e), e.hardware == situation.hardware, e.speedup), default=None)

    def _winner(self) -> Iterator[Example]:
        """Synthesis can write its own again."""
        store, situation = self._store, self._situation
        if (best := store.best()) and best.is_confirmed and best.evaluation.beats_pytorch:
            source, calls = store.source(best.candidate.id), " ".join(sorted(_calls_in(store.task.source)))
            if "schedule" not in best.candidate.genes and len(source) <= LONGEST_EXAMPLE:
                where = situation.operator, situation.hardware, situation.backend
                yield Example(store.get("id"), store.task.name, *where, calls, best.evaluation.fitness, source)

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


def _calls_in(task: str) -> set[str]:
    """The functions, methods and layers that a task's classes call, by their last names."""
    nodes = [node for top in ast.parse(task).body if isinstance(top, ast.ClassDef) for node in ast.walk(top)]
    called = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
    names = {name.rpartition(".")[2] for name in called if not (name.startswith("self.") and name.count(".") == 1)}
    names |= {"matmul" for node in nodes if isinstance(node, ast.MatMult)}
    return {name for name in names if name.isidentifier()} - {"super", "__init__"}
