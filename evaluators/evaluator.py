"""From a kernel file to its evaluation. This process holds the right answers and the clock, and runs no kernel."""

import contextlib
import sys
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from typing import Self, TypeVar

import torch
from torch.utils._pytree import tree_leaves

from ..conf import EvalConfig, UsageError
from ..tasks import TaskSpec
from ..tasks.screen import machine_memory, require_room
from ..tasks.task import Task, settle_libraries
from .backends import load_backend
from .backends.target import Target
from .bench import Bench
from .identity import program_digest
from .isolation.nursery import keep_freed_memory
from .isolation.process import Limits
from .measuring import Measuring
from .rehearsal import Rehearsal, Rehearsed, Unmeasured
from .remote import Excused, distrusting
from .results import Built, Evaluation, Job, Killed, Refusal, Roofline, SearchSpace
from .rules import check_rules
from .timing.roofline import Peaks

TF32_TOLERANCE = 4e-3
# The precisions of a baseline's matrix products (bfloat16, TF32, float32), and the tolerance that earns each.
PRECISIONS = {"medium": 3e-2, "high": TF32_TOLERANCE, "highest": 0.0}
COMPILING_SECONDS = 120  # The default limit where a candidate's process compiles or interprets.


T = TypeVar("T")


class Evaluator:
    """Raises UsageError for a task or a machine that cannot be used, and RunError if the machine fails later."""

    def __init__(self, spec: TaskSpec, config: EvalConfig | None = None, target: Target | None = None) -> None:
        if sys.platform != "linux":
            raise UsageError("Kernels are checked and timed on Linux only. On Windows, use WSL 2.")
        self._spec, self._config, self.target = spec, config or EvalConfig(), target or Target()
        if self._config.cuda_graphs and not self.target.arch:
            raise UsageError(f"eval.cuda_graphs has no effect with backend={self.target.backend}, on the CPU.")
        self._backend = load_backend(self.target)
        self._backend.toolchain()
        threads = "" if self.target.arch else f", {torch.get_num_threads()} threads"
        self.hardware = self._backend.hardware() + threads
        keep_freed_memory()
        settle_libraries()
        self._judge: Measuring | Unmeasured | None = None
        self._bench = Bench(spec, self._config, self.target)  # It imports PyTorch while the trials are drawn.
        try:
            self.draw_trials()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._bench.close()

    def draw_trials(self) -> None:
        """Draw new secret inputs and weights. They serve every later evaluation, since no candidate can keep a note."""
        config, task, bench = self._config, Task(self._spec), self._bench
        tolerance = least_tolerance(task, config)
        bench.precision = next(name for name, needs in PRECISIONS.items() if tolerance >= needs)
        if self._measuring:
            self._measuring.close()
        if self.target.can_time:
            self._judge = Measuring(task, bench, tolerance, config)
        else:
            for workload in task.workloads(for_gpu=True):  # It screens a reduced task, but rehearsals are at full size.
                require_room(workload)
            self._judge = Unmeasured(task, bench, tolerance, config.allow_constant_output)
        self._rehearsal = Rehearsal(task, bench) if self.target.arch else None
        least = COMPILING_SECONDS if self.target.arch else 20
        seconds = config.timeout or max(least, 300 * self._measuring.rough_seconds if self._measuring else 0)
        self._limits = Limits(int(config.memory_gb * 2**30) if config.memory_gb else machine_memory() // 2, seconds)

    def build(self, source: str) -> Evaluation | Built:
        """Compile what a kernel file needs, with no device. An Evaluation is a refusal. Safe from any thread."""
        try:
            check_rules(source)
            return self._ruling_out_the_machine(partial(self._build, source))
        except Refusal as refusal:
            self._bench.forget(source)
            return self._stamped(Evaluation(refusal.status, str(refusal)))

    def pack(self, source: str, built: Built) -> Built:
        """With all that another machine's `judge` needs to do without building."""
        try:
            return replace(built, parcel=self._bench.pack(source, built.units))
        finally:
            self._bench.forget(source)

    def search_space(self, source: str) -> SearchSpace:
        """What a kernel file offers for tuning. Its `allowed` is candidate code, so it runs in a sandbox too."""
        if "CHOICES" not in source:
            return SearchSpace()
        loaded = self._bench.candidate(source, "rehearse", self._limits)
        with contextlib.suppress(Refusal), loaded as (kernel, _), distrusting():
            found = kernel.request("settings")
            choices = {name: list(values) for name, values in dict(found["choices"]).items()}
            return SearchSpace.of(dict(found["params"]), choices, found["allowed"])
        return SearchSpace()

    @contextlib.contextmanager
    def between_timings(self) -> Generator[None]:
        """While builds run, torch.compile may work too."""
        with self._measuring.between_timings() if self._measuring else contextlib.nullcontext():
            yield

    def wait_for_baselines(self) -> None:
        """A search does not wait for torch.compile, and times its first candidates against eager alone."""
        if self._measuring:
            self._measuring.wait_for_baselines()

    def evaluate(self, job: Job) -> Evaluation:
        return self.judge(job, self.build(job.source))

    def judge(self, job: Job, built: Evaluation | Built) -> Evaluation:
        """Check, describe and time a kernel file, given what `build` said. It needs the device to itself."""
        if isinstance(built, Evaluation):
            return built
        try:
            if twin := job.as_twin(built.program):
                return self._stamped(twin)
            if built.parcel:
                self._bench.unpack(job.source, built.units, built.parcel)
            evaluation = self._ruling_out_the_machine(partial(self._verdict, job, built))
        except Refusal as refusal:
            evaluation = Evaluation(refusal.status, str(refusal))
        finally:
            self._bench.forget(job.source)
        return replace(self._stamped(evaluation), program=built.program)

    def describe_hardware(self) -> str:
        """For an LLM. It may measure the machine's peaks, so nothing else may be running."""
        if not (peaks := self.peaks):
            return f"{self.hardware}: kernels are built and checked, and timed later. {self._backend.details()}"
        arithmetic = "in the task's matrix products" if self.target.arch else "in float32"
        measured = f"{peaks.flops / 1e9:.0f} GFLOP/s {arithmetic}, {peaks.bandwidth[-1] / 1e9:.0f} GB/s from memory"
        return f"{self.hardware}. {self._backend.details()} Measured peaks of all threads together: {measured}."

    def rooflines(self) -> list[Roofline]:
        """One for each workload, or none with no device. It may measure the machine's peaks, too."""
        return self._measuring.rooflines() if self._measuring else []

    @property
    def peaks(self) -> Peaks | None:
        return self._measuring.peaks if self._measuring else None

    @property
    def _measuring(self) -> Measuring | None:
        return self._judge if isinstance(self._judge, Measuring) else None

    def _build(self, source: str) -> Built:
        limits = replace(self._limits, seconds=max(self._limits.seconds, COMPILING_SECONDS * self._backend.spawns))
        try:
            with self._bench.candidate(source, "rehearse", limits) as (kernel, units):
                binaries = [self._bench.build(unit).read_bytes() for unit in units]
                rehearsed = self._rehearsal and self._rehearsal.run(kernel)
        except Excused as excuse:
            units, binaries, rehearsed = [], [], Rehearsed.not_at_all(str(excuse))
        compiled = [leaf for leaf in tree_leaves(units) if "\n" in str(leaf)]
        return Built(program_digest(source, compiled, binaries), units, rehearsed)

    def _verdict(self, job: Job, built: Built) -> Evaluation:
        if isinstance(self._judge, Unmeasured) and built.rehearsed:
            return self._judge.judge(job.source, built.rehearsed, self._limits)
        assert self._measuring
        return self._measuring.judge(job, self._limits)

    def _ruling_out_the_machine(self, attempt: Callable[[], T]) -> T:
        """A Refusal stands only if the machine is sound and, where the process was killed, if it happens twice."""
        try:
            with contextlib.suppress(Killed):
                return attempt()
            return attempt()
        except Refusal as refusal:
            self._bench.require_sound(refusal)
            raise

    def _stamped(self, evaluation: Evaluation) -> Evaluation:
        return replace(evaluation, hardware=self.hardware, kind=self._backend.kind)


def least_tolerance(task: Task, config: EvalConfig) -> float:
    tf32 = TF32_TOLERANCE if config.tf32 or task.allow_tf32 else 0.0
    return max(config.tolerance or task.tolerance or 0.0, tf32)
