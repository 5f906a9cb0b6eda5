"""What moving between cells has paid. Any mutator's child that lands in another cell than its parent is a move."""

import math
from collections import defaultdict, deque
from collections.abc import Container
from statistics import fmean

import numpy as np

from ...archive import Candidate
from ...evaluators import AXES, AXES_BY_KIND, Cell

EMPTY_PULL = 0.15  # What an empty cell is worth, as a gain.
UNKNOWN = 0.25  # The doubt about a move that has never been made.
BACKWARDS = -1.0  # The prior gain of a move to an axis's lowest level: scalar, library or serial.
KEPT = 50  # The latest gains of each move.

Move = tuple[int, int, int]  # The axis, and the level from and to.


class Moves:
    """Gains are logarithms of the child's fitness over the parent's."""

    def __init__(self) -> None:
        self._axes = AXES
        self._gains: dict[Move, deque[float]] = defaultdict(lambda: deque(maxlen=KEPT))

    def tell(self, parent: Candidate, child: Candidate) -> None:
        if parent.cell and child.cell and child.evaluation and child.evaluation.timings:
            self._axes = AXES_BY_KIND[child.evaluation.kind]
            made = [(axis, a, b) for axis, (a, b) in enumerate(zip(parent.cell, child.cell, strict=True)) if a != b]
            for axis, a, b in made:
                gain = math.log(child.fitness / parent.fitness) / len(made)
                self._gains[axis, a, b].append(gain)
                self._gains[axis, b, a].append(-gain)

    def target(self, cell: Cell, filled: Container[Cell], rng: np.random.Generator) -> Cell:
        """A cell one move away that promises a gain, or is empty."""

        def moved(move: Move) -> Cell:
            levels = [move[2] if axis == move[0] else level for axis, level in enumerate(cell)]
            return levels[0], levels[1], levels[2]

        def draw(move: Move) -> float:
            evidence = [*self._gains[move], 0.0 if move[2] else BACKWARDS]
            return rng.normal(fmean(evidence), UNKNOWN / len(evidence) ** 0.5) + EMPTY_PULL * (
                moved(move) not in filled
            )

        options = self._from(cell) if cell[1] else [(1, 0, 2), (1, 0, 3)]  # With no kernel, the other axes cannot move.
        return moved(max(options, key=draw))

    def hints(self, cell: Cell) -> tuple[str, ...]:
        """The moves from `cell` that have gained most and lost most, in words."""
        known = sorted((move for move in self._from(cell) if self._gains[move]), key=lambda m: -fmean(self._gains[m]))
        return tuple(map(self._hint, dict.fromkeys(known[:2] + known[-2:])))

    def _from(self, cell: Cell) -> list[Move]:
        sizes = map(len, AXES.values())
        return [(axis, cell[axis], to) for axis, size in enumerate(sizes) for to in range(size) if to != cell[axis]]

    def _hint(self, move: Move) -> str:
        (name, levels), gains = list(self._axes.items())[move[0]], self._gains[move]
        change = f"{math.expm1(fmean(gains)):+.0%} on average, over {len(gains)} tried"
        return f"Moving {name} from {levels[move[1]]} to {levels[move[2]]} changed the speed by {change}."
