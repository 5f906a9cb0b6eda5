"""Writing kernels from the reference's graph, with no LLM.

trace, lower, rules/  the reference, traced at several sizes, becomes a Graph of primitives and PyTorch calls
alignment             the traces' nodes are matched with one another
sizes, poly           how its dimensions follow from one another
strides, aliasing     how its tensors lie in memory, and which of them share it
containers, constants what it returns its tensors in, and the tensors that it reads besides inputs and weights
thresholds            the values that must be computed once, since they are compared with their own elements
fuse, fusion, loops   the Graph is cut into Kernels: loops and terms in no particular language
outline, host         the Python of a kernel file, under a Schedule
cpp/, gpu/            its kernels as C++, Triton or CUDA, which share `signature`, `block` and `passes`
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

import numpy as np

from ...archive import Candidate, Proposal
from ...evaluators.protocol.target import Target
from ...tasks.task import Task
from ..params import read_params, with_params
from . import cpp, gpu
from .constructor import reference_as_kernel
from .cpp.schedule import CppSchedule
from .gpu.schedule import GpuSchedule
from .lower import Reading
from .schedule import Move, Schedule
from .values import NotLowered

if TYPE_CHECKING:
    from ...archive import Store

__all__ = ["Move", "Schedule", "Structures", "Synthesis"]


class Structures:
    """A task's kernel files, one for each schedule. `obstacle` says why there are none, if so."""

    def __init__(self, task: Task, target: Target | None = None, tf32: bool = False) -> None:
        self._task, self._target, self._tf32 = task, target or Target(), tf32
        self._reading: Reading | None = None
        self._sources: dict[Schedule, str | None] = {}
        self.schedule: Callable[..., Schedule] = GpuSchedule if self._target.arch else CppSchedule  # From its genes.
        self.obstacle: str | None = None
        try:
            if self._target.backend not in ("cpp", "triton", "cuda"):
                raise NotLowered(f"synthesis cannot write for the back end {self._target.backend}")
            reading = _reading_for(task.workloads(bool(self._target.arch)))
            self._sources[self.schedule()] = self._print(reading, self.schedule())
            self._reading = reading
        except NotLowered as error:
            self.obstacle = str(error)

    def source(self, schedule: Schedule) -> str | None:
        """At its first setting. A choice that does not apply changes nothing, so this also tells structures apart."""
        if schedule not in self._sources:
            try:
                self._sources[schedule] = self._reading and self._print(self._reading, schedule)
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
        first = self.schedule()
        found: dict[str, Proposal] = {}
        for proposal in filter(None, map(self.proposal, [first, *first.neighbours(), *first.others()])):
            found.setdefault(proposal.source, proposal)
        seeds = list(found.values())
        seeds.insert(1, Proposal(reference_as_kernel(self._task), "reference", summary="the reference itself"))
        return seeds

    def _print(self, reading: Reading, schedule: Schedule) -> str:
        if isinstance(schedule, GpuSchedule):
            return gpu.print_module(reading, schedule, self._target, self._tf32)
        assert isinstance(schedule, CppSchedule)
        return cpp.print_module(reading, schedule, self._target.registers)


def _reading_for(workloads: list[Task]) -> Reading:
    """The first workload's, unless only another's covers them all: at a size of one, PyTorch may take a short cut."""
    for each in workloads:
        if all(map((reading := Reading(each)).covers, workloads)):
            return reading
    raise NotLowered("the reference takes another path in each of its workloads")


class Synthesis:
    """The mutator that changes one structural choice, blindly. The planner chooses such moves with more care."""

    def __init__(self, structures: Structures, store: "Store") -> None:
        self._structures, self._store = structures, store
        self._spent: set[int] = set()  # Parents whose neighbours are all in the run.

    def vary(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        if "schedule" not in parent.genes or parent.id in self._spent:
            return None
        moves, tuned = (
            list(self._structures.schedule(**parent.genes["schedule"]).moves()),
            self._store.source(parent.id),
        )
        keys = [rng.random() + (move.option.gain < -0.4) for move in moves]  # What seldom gains is tried last.
        for i in np.argsort(keys):
            proposal = self._structures.proposal(moves[i].schedule, (parent.id,), tuned)
            if proposal and self._store.find(proposal.source) is None:
                return proposal
        self._spent.add(parent.id)
        return None
