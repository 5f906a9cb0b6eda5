"""The MAP-Elites grid: the fittest right kernel of each kind."""

from collections.abc import Iterable, Mapping

from ..evaluators import AXES, Cell
from .records import Candidate


class Grid:
    def __init__(self, candidates: Iterable[Candidate] = ()) -> None:
        from ribs.archives import GridArchive  # It takes seconds, in which an open evaluator gets torch.compile ready.

        sizes = [len(levels) for levels in AXES.values()]
        self._archive = GridArchive(solution_dim=1, dims=sizes, ranges=[(-0.5, size - 0.5) for size in sizes])
        # Reading from pyribs costs more than the rest of a search's step, so what it holds is mirrored here.
        self._elites: list[Candidate] = []
        self._thresholds: dict[Cell, float] = {}
        for candidate in candidates:
            self.tell(candidate)

    def __len__(self) -> int:
        return len(self._elites)

    def tell(self, candidate: Candidate) -> bool:
        """Whether the candidate took its cell. Only a right kernel can. With no device, the first of its kind does."""
        if not (cell := candidate.cell) or (fitness := candidate.fitness) <= self._thresholds.get(cell, 0.0):
            return False
        self._archive.add_single([candidate.id], fitness, cell)
        known = {elite.id: elite for elite in (*self._elites, candidate)}
        elites = (known[int(number)] for (number,) in self._archive.data("solution"))
        self._elites = sorted(elites, key=lambda elite: -elite.fitness)
        self._thresholds = self._thresholds | {cell: fitness}
        return True

    def elites(self) -> list[Candidate]:
        """The fittest first."""
        return list(self._elites)

    def thresholds(self) -> Mapping[Cell, float]:
        """The fitness to beat in each filled cell. It does not change afterwards."""
        return self._thresholds
