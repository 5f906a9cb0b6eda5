"""What the search asks of every mutator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from numpy.random import Generator

from ..archive import Candidate, Proposal
from .llm.order import Order


@dataclass(frozen=True)
class Parents:
    """What there is to start from."""

    island: int
    drawn: Sequence[Candidate]  # The island's elites, in the order to try them.
    elites: Sequence[Candidate]  # The run's, the fittest first.
    model: str  # That an order is to go to.


class Mutator(Protocol):
    """All that one knows it has been told, so it is rebuilt by telling it a run's candidates again."""

    def ask(self, parents: Parents, rng: Generator) -> Proposal | Order | None:
        """A kernel file that the run does not have yet, or an order for a model to write one. It never waits."""
        ...

    def tell(self, candidate: Candidate) -> None:
        """Of every evaluated candidate, whichever mutator made it."""
