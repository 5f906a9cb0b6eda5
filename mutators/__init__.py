"""Ways to make a candidate: synthesis, parameter tuning and an LLM."""

from typing import TYPE_CHECKING, Protocol

from ..archive import Candidate, Proposal

if TYPE_CHECKING:
    from numpy.random import Generator


class Mutator(Protocol):
    """One that answers at once. An LLM takes its time, so the loop runs it beside these."""

    def ask(self, parent: Candidate, rng: "Generator") -> Proposal | None:
        """A kernel file that the run does not have yet, or None if there is none to make from `parent`."""
        ...
