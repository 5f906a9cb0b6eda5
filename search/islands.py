"""Where parents come from: grids that breed apart, and now and then pass their best elite on."""

from collections import defaultdict

import numpy as np

from ..archive import Candidate
from ..archive.grid import Grid

QUALITY, CURIOSITY = 0.7, 0.15  # The shares of parents drawn by each. The rest are drawn uniformly.
SHARPNESS = 8  # By quality, an elite 10% behind the best is drawn about half as often.
HOPELESS = 0.3  # Of the best fitness. Curiosity is not spent on a slower elite, nor an island left with one.


class Islands:
    def __init__(self, count: int, migrate_every: int) -> None:
        self.grids = [Grid() for _ in range(count)]
        self._migrate_every, self._told = migrate_every, 0
        self._curiosity: dict[int, float] = defaultdict(float)

    def tell(self, candidate: Candidate) -> None:
        """A candidate joins the island that it was bred on. A seed joins all."""
        island = candidate.genes.get("island")
        homes = self.grids if island is None else [self.grids[island % len(self.grids)]]
        took_cell = sum(grid.tell(candidate) for grid in homes)
        for parent in candidate.parents:
            self._curiosity[parent] += 1 if took_cell else -0.5
        self._told += 1
        leaders = [grid.elites()[:1] for grid in self.grids]
        for i, grid in enumerate(self.grids):
            for neighbour in leaders[i - 1]:
                # An island that is far behind would only spend calls on finding the same thing again.
                is_behind = all(own.fitness < HOPELESS * neighbour.fitness for own in leaders[i])
                if is_behind or self._told % self._migrate_every == 0:
                    grid.tell(neighbour)

    def ask(self, island: int, rng: np.random.Generator) -> list[Candidate]:
        """The island's elites, in the order to try them as parents."""
        elites, mode = self.grids[island].elites(), rng.random()

        def weight(elite: Candidate) -> float:
            if mode < QUALITY:
                return SHARPNESS * np.log(elite.fitness)
            if mode < QUALITY + CURIOSITY:  # Those whose children have been taking cells, or that have had none.
                return self._curiosity[elite.id] - 10 * (elite.fitness < HOPELESS * elites[0].fitness)
            return 0.0

        return sorted(elites, key=lambda elite: weight(elite) + rng.gumbel(), reverse=True)
