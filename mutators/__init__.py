"""Ways to make a candidate: synthesis, parameter tuning and an LLM."""

from typing import Protocol

import numpy as np

from ..archive import Candidate, Proposal


class Mutator(Protocol):
    """One that answers at once. An LLM takes its time, so the loop runs it beside these."""

    def ask(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        """A kernel file that the run does not have yet, or None if there is none to make from `parent`."""
        ...
