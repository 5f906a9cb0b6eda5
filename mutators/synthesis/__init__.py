"""Writing kernels from the reference's graph, with no LLM.

trace, lower   the reference, traced at several sizes, becomes a Graph of primitives and PyTorch calls
fuse           the Graph is cut into Kernels: loops and terms in no particular language
host, cpp/     they are printed as a kernel file, under a Schedule
"""

from dataclasses import asdict, replace

import numpy as np

from ...archive import Candidate, Proposal, Store
from ...tasks.task import Task
from ..params import read_params, with_params
from .constructor import reference_as_kernel
from .cpp import print_module
from .graph import Graph, NotLowered
from .lower import read_graph
from .schedule import Move, Schedule

__all__ = ["Move", "Schedule", "Structures", "Synthesis"]


class Structures:
    """A task's kernel files, one for each schedule. `obstacle` says why there are none, if so."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._graph: Graph | None = None
        self._sources: dict[Schedule, str | None] = {}
        self.obstacle: str | None = None
        try:
            graph = read_graph(task)
            self._sources[Schedule()] = print_module(task, graph, Schedule())
            self._graph = graph
        except NotLowered as error:
            self.obstacle = str(error)

    def source(self, schedule: Schedule) -> str | None:
        """At its first setting. A choice that does not apply changes nothing, so this also tells structures apart."""
        if schedule not in self._sources:
            try:
                self._sources[schedule] = self._graph and print_module(self._task, self._graph, schedule)
            except NotLowered:
                self._sources[schedule] = None
        return self._sources[schedule]

    def proposal(self, schedule: Schedule, parents: tuple[int, ...] = (), tuned: str = "") -> Proposal | None:
        """With the values of the file `tuned`, for the parameters that they share."""
        if not (source := self.source(schedule)):
            return None
        values = read_params(tuned)
        source = with_params(source, {name: values.get(name, first) for name, first in read_params(source).items()})
        return Proposal(source, "synthesis", parents, str(schedule), {"schedule": asdict(schedule)})

    def seeds(self) -> list[Proposal]:
        """The best guess, the reference, and then other structures."""
        first = Schedule()
        varied = [replace(first, memory="plain", threads=threads) for threads in ("dynamic", "serial")]
        found: dict[str, Proposal] = {}
        for proposal in filter(None, map(self.proposal, [first, *first.neighbours(), *varied])):
            found.setdefault(proposal.source, proposal)
        seeds = list(found.values())
        seeds.insert(1, Proposal(reference_as_kernel(self._task), "reference", summary="the reference itself"))
        return seeds


class Synthesis:
    """The mutator that changes one structural choice, blindly. The planner chooses such moves with more care."""

    def __init__(self, structures: Structures, store: Store) -> None:
        self._structures, self._store = structures, store
        self._spent: set[int] = set()  # Parents whose neighbours are all in the run.

    def ask(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        if "schedule" not in parent.genes or parent.id in self._spent:
            return None
        schedules, tuned = list(Schedule(**parent.genes["schedule"]).neighbours()), self._store.source(parent.id)
        # Scalar code and single threads are seldom the way up, so they are tried last.
        keys = [rng.random() + (not each.vector) + (each.threads == "serial") / 2 for each in schedules]
        for i in np.argsort(keys):
            proposal = self._structures.proposal(schedules[i], (parent.id,), tuned)
            if proposal and self._store.find(proposal.source) is None:
                return proposal
        self._spent.add(parent.id)
        return None
