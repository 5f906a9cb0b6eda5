"""The verdict on a GPU kernel where there is no GPU: from its dry run, and from Triton's interpreter."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from ...tasks.memory import footprint, machine_memory
from ...tasks.screen import screen
from ...tasks.shapes import SMALL_BYTES, reduced
from ...tasks.task import Task, TaskError
from ..backends.arena import create_host_arena
from ..backends.device import Device
from ..correctness.checker import Checker
from ..correctness.trials import Trials
from ..protocol.errors import NeedsDevice
from ..protocol.jobs import Built, Job
from ..protocol.results import Breakdown, Coverage, Evaluation
from . import profiling
from .builder import Builder

INTERPRETED_BYTES = 96 << 10  # What a task is reduced to.
MOST_INTERPRETED_BYTES = 2 << 20
NOT_CHECKED = "Not checked, for want of a GPU: {}races, timing and the device's own rounding."


class WithoutDevice:
    """Raises TaskError if no kernel could be judged on the task."""

    def __init__(self, task: Task, builder: Builder, arch: str, tolerance: float, allow_constant_output: bool) -> None:
        self._helpers, self._builder, self._arch, self._tolerance = task.spec.helpers, builder, arch, tolerance
        self._own = own = task.workloads(for_gpu=True)[0]
        self._small = small = reduced(own, INTERPRETED_BYTES, weights_too=True)
        self._trials, self._obstacle = None, "the task has no sizes that make it small enough for the interpreter"
        try:
            if (size := footprint(small).total) <= MOST_INTERPRETED_BYTES:
                self._trials = trials = Trials(small, tolerance, allow_constant_output, machine_memory())
                listed = filter(None, [trials.first(), *map(trials.at_full_size, trials.recipes[1:])])
                self._listed = [trial if small is own else replace(trial, may_decline=True) for trial in listed]
                self._unseen = trials.draw_unseen()
            elif size <= 8 * SMALL_BYTES:
                screen(small, allow_constant_output)
        except TaskError as error:
            if not _lacks_cpu_operator(error):
                raise
            self._trials, self._obstacle = None, "the reference uses an operator that PyTorch has for a GPU only"

    def measure(self, job: Job, built: Built, parent: Built | None) -> Evaluation:
        """Raises Refusal."""
        coverage, obstacle = self._interpret(job.source, built)
        behaviour, profile = built.dry_run, built.dry_run.profile
        said = [f"It was built for {self._arch} at the task's sizes."] if profile.launches else []
        if behaviour.stopped_early and behaviour.stopped_early != obstacle:
            said.append(f"Its `forward` was not followed to the end: {behaviour.stopped_early}.")
        if coverage:
            where = "in Triton's interpreter" if profile.launches else "on the CPU"
            shapes = f"{self._small.label} and {coverage.unseen_shapes} unseen shapes"
            said.append(f"It gave right values {where}, in {coverage.calls} calls at {shapes}.")
        if obstacle:
            said.append(f"{'Some' if coverage else 'Its'} values were not checked: {obstacle}.")
        said.append(NOT_CHECKED.format("values at full size, " if coverage else ""))
        note = "It multiplies in TF32, which the interpreter does not: on a GPU it may be too rough."
        notes = (note,) if behaviour.uses_tf32 and self._tolerance < 1e-3 else ()
        return Evaluation("unmeasured", " ".join(said), behaviour.cell, (), profile, coverage, notes)

    def profile(self, source: str, built: Built, workload: int) -> Breakdown:
        """Raises Refusal. The dry run was of the first workload, whichever is asked for."""
        self._builder.install(built)
        return profiling.profile_dry_run(self._builder.workers, self._own.label, source, built)

    def profile_baselines(self, names: Sequence[str]) -> dict[str, Breakdown]:
        return {name: profiling.list_baseline(self._own, name) for name in names}

    def _interpret(self, source: str, built: Built) -> tuple[Coverage | None, str]:
        """What was checked, if anything, and why not all."""
        if not self._trials:
            return None, self._obstacle
        self._builder.install(built)
        workers, limits = self._builder.workers, self._builder.limits()
        with (
            contextlib.suppress(NeedsDevice),
            workers.build_folder() as folder,
            workers.candidate("interpret", create_host_arena(machine_memory()), Device(), folder, limits) as worker,
        ):
            worker.load_kernel(source, self._helpers)
            checker = Checker(worker)
            checker.check_without_device(self._listed, self._unseen, limits.seconds / 4)
            if (coverage := checker.coverage(self._trials)).calls:
                return coverage, checker.unchecked_because
            return None, checker.unchecked_because or "it declines sizes small enough for the interpreter"
        return None, "the file needs a GPU to load"


def _lacks_cpu_operator(error: TaskError) -> bool:
    return isinstance(error.__cause__, NotImplementedError)
