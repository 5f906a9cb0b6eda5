"""What can be learned of a GPU kernel on the CPU: by building it for the target, and in Triton's interpreter."""

import contextlib
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..runtime.weights import named_weights
from ..tasks.screen import footprint, screen
from ..tasks.shapes import reduced
from ..tasks.task import Task, TaskError
from .bench import Bench
from .correctness.checker import Checker, blaming
from .correctness.compare import require_form
from .correctness.trials import unseen_trials, workload_trials
from .isolation.process import Limits
from .remote import Excused, RemoteModel, distrusting, read_result
from .results import Cell, Coverage, Evaluation, Profile
from .tensors import Writer, named_leaves

INTERPRETED_BYTES = 96 << 10  # What a task is reduced to.
MOST_INTERPRETED_BYTES = 2 << 20
NOT_CHECKED = "Not checked, for want of a GPU: {}races, timing and the device's own rounding."


@dataclass(frozen=True)
class Rehearsed:
    cell: Cell
    profile: Profile
    cut_short: str | None  # Why `forward` could not be followed to its end.

    @classmethod
    def not_at_all(cls, why: str) -> "Rehearsed":
        return cls((0, 0, 0), Profile((), (), 0.0), why)


class Rehearsal:
    """Runs `forward` at each of the task's own sizes, with every launch built for the target and none run."""

    def __init__(self, task: Task, bench: Bench) -> None:
        self._bench, self._scenes = bench, [_Scene(each) for each in task.workloads(for_gpu=True)]

    def run(self, kernel: RemoteModel) -> Rehearsed:
        """Of the first workload. Raises Refusal."""
        found = []
        for scene in self._scenes:
            with blaming(f"the task's inputs ({scene.task.label})"):
                try:
                    kernel.request("construct", scene.task.init_inputs(), scene.shapes)
                    seen = kernel.request("rehearse", Writer(kernel.process.arena).put_all(scene.inputs))
                except Excused as excuse:
                    return Rehearsed.not_at_all(str(excuse))
                with distrusting():
                    cut_short, operators = (
                        seen["cut_short"] and str(seen["cut_short"]),
                        list(map(str, seen["operators"])),
                    )
                    outputs = None if cut_short else read_result(seen["output"], "output")
                found.append(Rehearsed(*self._bench.describe(seen, operators), cut_short))
                if outputs is not None:
                    require_form(outputs, scene.outputs)
        return found[0]


class _Scene:
    def __init__(self, task: Task) -> None:
        self.task, self.inputs, model = task, task.inputs(), task.model()
        self.shapes = {name: tuple(weight.shape) for name, weight in named_weights(model).items()}
        try:
            with torch.device("meta"):
                result: Any = task.run(task.model(), task.inputs())
        except TaskError:
            result = task.run(model, task.inputs())
        self.outputs = named_leaves(result, "output")


class Unmeasured:
    """The verdict where there is no device. Raises TaskError if no kernel could be judged on the task."""

    def __init__(self, task: Task, bench: Bench, tolerance: float, allow_constant_output: bool) -> None:
        self._bench, self._tolerance = bench, tolerance
        self._small = small = reduced(own := task.workloads(for_gpu=True)[0], INTERPRETED_BYTES)
        screen(small, allow_constant_output)
        self._trials = []
        if footprint(small) <= MOST_INTERPRETED_BYTES:
            trials = workload_trials(small, tolerance)
            may_decline = small.label != own.label
            self._trials = [replace(each, may_decline=each.may_decline or may_decline) for each in trials]
            self._trials += unseen_trials(trials, tolerance)

    def judge(self, source: str, rehearsed: Rehearsed, limits: Limits) -> Evaluation:
        """Raises Refusal."""
        coverage, excuse = self._interpret(source, limits)
        assert self._bench.target.arch
        profile, arch = rehearsed.profile, self._bench.target.arch.name
        said = [f"It was built for {arch} at the task's sizes."] if profile.launches else []
        if rehearsed.cut_short and rehearsed.cut_short != excuse:
            said.append(f"Its `forward` was not followed to the end: {rehearsed.cut_short}.")
        if coverage:
            where = "in Triton's interpreter" if profile.launches else "on the CPU"
            shapes = f"{self._small.label} and {coverage.unseen_shapes} unseen shapes"
            said.append(f"It gave right values {where}, in {coverage.calls} calls at {shapes}.")
        if excuse:
            said.append(f"{'Some' if coverage else 'Its'} values were not checked: {excuse}.")
        said.append(NOT_CHECKED.format("values at full size, " * bool(coverage)))
        is_rough = self._tolerance < 1e-3 and any("TF32" in line for line in profile.feedback)
        notes = ["It multiplies in TF32, which the interpreter does not: on a GPU it may be too rough."] * is_rough
        return Evaluation("unmeasured", " ".join(said), rehearsed.cell, (), profile, coverage, tuple(notes))

    def _interpret(self, source: str, limits: Limits) -> tuple[Coverage | None, str | None]:
        """What was checked, if anything, and why not all."""
        if not self._trials:
            return None, "the task has no sizes that make it small enough for the interpreter"
        with contextlib.suppress(Excused), self._bench.candidate(source, "interpret", limits) as (kernel, _):
            checker = Checker(kernel)
            coverage = checker.check(self._trials, repeats=0, seconds=limits.seconds / 4)
            excuse = checker.excuse or (
                None if coverage.calls else "it declines sizes small enough for the interpreter"
            )
            return coverage if coverage.calls else None, excuse
        return None, "the file needs a GPU to load"
