"""The MAP-Elites grid: the fittest right kernel of each kind."""

from collections.abc import Iterable

from ribs.archives import GridArchive

from ..evaluators import AXES, Cell
from .records import Candidate


class Grid:
    def __init__(self, candidates: Iterable[Candidate] = ()) -> None:
        sizes = [len(levels) for levels in AXES.values()]
        self._archive = GridArchive(solution_dim=1, dims=sizes, ranges=[(-0.5, size - 0.5) for size in sizes])
        self._candidates: dict[int, Candidate] = {}
        for candidate in candidates:
            self.tell(candidate)

    def __len__(self) -> int:
        return len(self._archive)

    def tell(self, candidate: Candidate) -> bool:
        """Whether the candidate took its cell. Only a right, measured kernel can."""
        evaluation = candidate.evaluation
        if not (evaluation and evaluation.status == "ok" and evaluation.cell):
            return False
        if not self._archive.add_single([candidate.id], candidate.fitness, evaluation.cell)["status"]:
            return False
        known = self._candidates | {candidate.id: candidate}
        self._candidates = {int(number): known[int(number)] for (number,) in self._archive.data("solution")}
        return True

    def elites(self) -> list[Candidate]:
        """The fittest first."""
        return sorted(self._candidates.values(), key=lambda elite: -elite.fitness)

    def bars(self) -> dict[Cell, float]:
        """The fitness to beat in each filled cell."""
        pairs = zip(self._archive.data("measures"), self._archive.data("objective"), strict=True)
        return {(int(m), int(c), int(p)): float(fitness) for (m, c, p), fitness in pairs}
