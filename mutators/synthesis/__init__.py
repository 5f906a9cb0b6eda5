"""Writing kernels from the reference's graph, with no LLM.

trace, lower   the reference, traced at several sizes, becomes a Graph of primitives and PyTorch calls
fuse           the Graph is cut into Kernels: loops and terms in no particular language
host, cpp/     they are printed as a kernel file, under a Schedule
"""

from dataclasses import asdict, replace

import numpy as np

from ...archive import Candidate, Proposal, Store
from ...tasks.task import Task
from ..tuner import read_params
from .constructor import reference_as_kernel
from .cpp import print_module
from .graph import Graph, NotLowered
from .lower import read_graph
from .schedule import Schedule

__all__ = ["Synthesis"]


class Synthesis:
    """`obstacle` says why the task cannot be lowered, if so. The reference itself is then the only seed."""

    def __init__(self, task: Task, store: Store) -> None:
        self._task, self._store = task, store
        self._graph: Graph | None = None
        self.obstacle: str | None = None
        try:
            graph = read_graph(task)
            print_module(task, graph, Schedule())
            self._graph = graph
        except NotLowered as error:
            self.obstacle = str(error)

    def seeds(self) -> list[Proposal]:
        """The best guess, the reference, and then other structures. Some may be in the run already."""
        first = Schedule()
        varied = [replace(first, memory="plain", threads=threads) for threads in ("dynamic", "serial")]
        found: dict[str, Proposal] = {}
        for schedule in [first, *first.neighbours(), *varied]:
            if proposal := self._proposal(schedule, None):
                found.setdefault(proposal.source, proposal)  # A choice that does not apply changes nothing.
        seeds = list(found.values())
        seeds.insert(1, Proposal(reference_as_kernel(self._task), "reference", summary="the reference itself"))
        return seeds

    def ask(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        """The parent with one structural choice changed, and the parameters that it was tuned to."""
        if "schedule" not in parent.genes:
            return None
        schedules = list(Schedule(**parent.genes["schedule"]).neighbours())
        # Scalar code and single threads are seldom the way up, so they are tried last.
        keys = [rng.random() + (not each.vector) + (each.threads == "serial") / 2 for each in schedules]
        proposals = (self._proposal(schedules[i], parent) for i in np.argsort(keys))
        return next((each for each in proposals if each and self._store.find(each.source) is None), None)

    def _proposal(self, schedule: Schedule, parent: Candidate | None) -> Proposal | None:
        if self._graph is None:
            return None
        try:
            params = read_params(self._store.source(parent.id)) if parent else {}
            source = print_module(self._task, self._graph, schedule, params)
        except NotLowered:
            return None
        return Proposal(
            source, "synthesis", (parent.id,) if parent else (), str(schedule), {"schedule": asdict(schedule)}
        )
