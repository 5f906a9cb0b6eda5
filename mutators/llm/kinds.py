"""The mutators that order a kernel from a model. They differ in what it starts from and what it is asked for."""

from collections.abc import Callable
from dataclasses import replace

from numpy.random import Generator

from ...archive import Candidate, Store
from ..interface import Mutator, Parents
from .moves import Moves
from .order import Order


def llm_mutators(store: Store, uses_tools: Callable[[str], bool]) -> dict[str, Mutator]:
    moves = Moves()
    return {
        "llm_agent": Agent(moves, uses_tools),
        "llm_write": Write(),
        "llm_edit": Improve("edit", moves),
        "llm_rewrite": Improve("rewrite", moves),
        "llm_cross": Cross(moves),
        "llm_move": Move(moves, store),
        "llm_repair": Repair(),
    }


class Write(Mutator):
    def ask(self, parents: Parents, rng: Generator) -> Order:
        best = parents.elites[:2]
        base, contrast = best[0].fitness if best else 1.0, tuple(elite.id for elite in best)
        return Order("write", parents.model, base=base, island=parents.island, contrast=contrast)


class Improve(Mutator):
    """The parent is shown beside the island's best other elite, and the one that is most unlike it for its speed."""

    def __init__(self, kind: str, moves: Moves) -> None:
        self._kind, self._moves = kind, moves

    def ask(self, parents: Parents, rng: Generator) -> Order | None:
        if not parents.drawn or not (parent := parents.drawn[0]).cell:
            return None
        others = sorted(parents.drawn[1:], key=lambda elite: -elite.fitness)
        unlike = sorted(others[1:], key=lambda elite: -_distance(elite, parent) * elite.fitness)
        contrast, hints = tuple(elite.id for elite in others[:1] + unlike[:1]), self._moves.hints(parent.cell)
        return Order(self._kind, parents.model, (parent.id,), parent.fitness, parents.island, contrast, hints=hints)


class Agent(Improve):
    def __init__(self, moves: Moves, uses_tools: Callable[[str], bool]) -> None:
        super().__init__("agent", moves)
        self._uses_tools = uses_tools

    def ask(self, parents: Parents, rng: Generator) -> Order | None:
        return super().ask(parents, rng) if self._uses_tools(parents.model) else None


class Move(Improve):
    """It also keeps `moves` up to date, for all that share it."""

    def __init__(self, moves: Moves, store: Store) -> None:
        super().__init__("move", moves)
        self._store = store
        self._first_seed: Candidate | None = None

    def ask(self, parents: Parents, rng: Generator) -> Order | None:
        if not (order := super().ask(parents, rng)) or not (cell := parents.drawn[0].cell):
            return None
        return replace(order, target=self._moves.target(cell, {elite.cell for elite in parents.elites}, rng))

    def tell(self, candidate: Candidate) -> None:
        if candidate.parents and candidate.cell and candidate.mutator != "tuner":
            self._moves.tell(self._store.candidate(candidate.parents[0]), candidate)
        elif candidate.mutator == "synthesis" and candidate.cell:  # Seeds are changes to the first.
            self._first_seed = self._first_seed or candidate
            self._moves.tell(self._first_seed, candidate)


class Cross(Mutator):
    def __init__(self, moves: Moves) -> None:
        self._moves = moves

    def ask(self, parents: Parents, rng: Generator) -> Order | None:
        pair = [elite for elite in parents.drawn if elite.cell and elite.cell[1]][:2]
        if len(pair) < 2 or not (cell := pair[0].cell):
            return None
        numbers, base = tuple(parent.id for parent in pair), max(parent.fitness for parent in pair)
        return Order("cross", parents.model, numbers, base, parents.island, hints=self._moves.hints(cell))


class Repair(Mutator):
    """A failure gets one repair, unless the planner or its own episode sees to that."""

    def __init__(self) -> None:
        self._failed: dict[int, Candidate] = {}

    def ask(self, parents: Parents, rng: Generator) -> Order | None:
        if not self._failed:
            return None
        number, failed = self._failed.popitem()
        return Order("repair", parents.model, (number,), failed.genes["base"], failed.genes["island"])

    def tell(self, candidate: Candidate) -> None:
        if candidate.mutator == "llm_repair":
            self._failed.pop(candidate.parents[0], None)
        elif candidate.is_from_llm and candidate.has_fault and not {"strategy", "episode"} & candidate.genes.keys():
            self._failed[candidate.id] = candidate


def _distance(a: Candidate, b: Candidate) -> int:
    return sum(one != other for one, other in zip(a.cell or (), b.cell or (), strict=True))
