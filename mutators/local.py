"""The mutators that need no model."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from numpy.random import Generator

from ..archive import Candidate, Proposal
from .interface import Mutator, Parents
from .surrogate import Surrogate

RIVALS = 3  # Proposals, each from another parent, that the surrogate chooses among.


class LocalMutator(Mutator):
    def __init__(self, vary: Callable[[Candidate, Generator], Proposal | None], surrogate: Surrogate | None) -> None:
        """`vary` gives a new file from one parent, if there is any left to make from it."""
        self._vary, self._surrogate = vary, surrogate

    def ask(self, parents: Parents, rng: Generator) -> Proposal | None:
        distinct, surrogate = {elite.id: elite for elite in (*parents.drawn, *parents.elites)}, self._surrogate
        found = filter(None, (self._vary(parent, rng) for parent in distinct.values()))
        if not (proposals := list(itertools.islice(found, RIVALS if surrogate else 1))):
            return None
        first = proposals[surrogate.rank(list(map(surrogate.traits, proposals)), rng)[0] if surrogate else 0]
        return replace(first, genes=first.genes | {"island": parents.island})
