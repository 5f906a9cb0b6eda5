"""From a kernel file to its evaluation. This process holds the right answers and the clock, and runs no kernel."""

import contextlib
import sys
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, partial
from statistics import median
from typing import Self

import torch
from torch.utils._pytree import tree_leaves

from ..conf import EvalConfig, UsageError
from ..runtime.compiler import cache_folder
from ..tasks import TaskSpec
from ..tasks.screen import machine_memory
from ..tasks.task import Task, settle_libraries
from .backends import load_backend
from .baselines import Baselines
from .builder import MAX_UNITS, Builder
from .correctness.checker import MOST_REPEATS, Checker, blaming
from .correctness.trials import unseen_trials
from .identity import program_digest
from .isolation.nursery import Nursery, keep_freed_memory
from .isolation.process import Limits, Process
from .remote import RemoteModel, as_machine_fault, distrusting
from .results import Cell, Evaluation, Job, Profile, Refusal, Roofline, SearchSpace, Timing
from .rules import check_rules
from .tensors import Writer
from .timing import roofline
from .timing.plans import Sides, time_for_search, time_to_quote
from .timing.race import KERNEL, Times, speedup
from .workload import Workload

TF32_TOLERANCE = 4e-3
# The precisions of a baseline's matrix products (bfloat16, TF32, float32), and the tolerance that earns each.
PRECISIONS = {"medium": 3e-2, "high": TF32_TOLERANCE, "highest": 0.0}


class Evaluator:
    """Raises UsageError for a task or a machine that cannot be used, and RunError if the machine fails later."""

    def __init__(self, spec: TaskSpec, config: EvalConfig | None = None, backend: str = "cpp") -> None:
        if sys.platform != "linux":
            raise UsageError("Kernels are checked and timed on Linux only. On Windows, use WSL 2.")
        self._spec, self._config, self._backend_name = spec, config or EvalConfig(), backend
        self._baselines: list[Baselines] = []
        self._backend = load_backend(backend)
        self._backend.toolchain()
        self.hardware = f"{self._backend.hardware()}, {torch.get_num_threads()} threads"
        keep_freed_memory()
        settle_libraries()
        self._nursery = Nursery(torch.get_num_threads())  # It imports PyTorch while the trials are drawn.
        try:
            self._builder = Builder(backend, self._nursery, machine_memory())
            self.draw_trials()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._nursery.close()

    def draw_trials(self) -> None:
        """Draw new secret inputs and weights. They serve every later evaluation, since no candidate can keep a note."""
        config, task = self._config, Task(self._spec)
        tf32 = TF32_TOLERANCE if config.tf32 or task.allow_tf32 else 0.0
        tolerance = max(config.tolerance or task.tolerance or 0.0, tf32)
        precision = next(name for name, needs in PRECISIONS.items() if tolerance >= needs)
        self._workloads = [Workload(each, tolerance, config.allow_constant_output) for each in task.workloads()]
        self._trials = [trial for workload in self._workloads for trial in workload.trials]
        self._trials += unseen_trials(self._workloads[0].trials, tolerance)
        seconds = config.timeout or max(20, 300 * sum(workload.rough_seconds for workload in self._workloads))
        self._limits = Limits(int(config.memory_gb * 2**30) if config.memory_gb else machine_memory() // 2, seconds)
        for baselines in self._baselines:
            baselines.close()
        compiles = "compile" in config.baselines
        self._baselines = [Baselines(each, self._trusted, precision, compiles) for each in self._workloads]

    def build(self, source: str) -> Evaluation | str:
        """Compile what a kernel file declares. Gives the program's digest, or a refusal. Safe from any thread."""
        try:
            check_rules(source)
            with self._candidate(source) as (_, units):
                pass
            binaries = [self._builder.build(unit).read_bytes() for unit in units]
        except Refusal as refusal:
            return self._refused(refusal)
        return program_digest(source, [leaf for leaf in tree_leaves(units) if "\n" in str(leaf)], binaries)

    def search_space(self, source: str) -> SearchSpace:
        """What a kernel file offers for tuning. Its `allowed` is candidate code, so it runs in a sandbox too."""
        with contextlib.suppress(Refusal), self._candidate(source) as (kernel, _), distrusting():
            found = kernel.request("settings")
            choices = {name: list(values) for name, values in dict(found["choices"]).items()}
            return SearchSpace(dict(found["params"]), choices, [dict(each) for each in found["allowed"]])
        return SearchSpace({}, {}, [])

    @contextlib.contextmanager
    def between_timings(self) -> Generator[None]:
        """While builds run, torch.compile may work too."""
        with contextlib.ExitStack() as stack:
            for baselines in self._baselines:
                stack.enter_context(baselines.compiling())
            yield

    def evaluate(self, job: Job) -> Evaluation:
        return self.judge(job, self.build(job.source))

    def judge(self, job: Job, built: Evaluation | str) -> Evaluation:
        """Check, describe and time a kernel file, given what `build` said. It needs the machine to itself."""
        if isinstance(built, Evaluation):
            return built
        if job.twin_of and (twin := job.twin_of(built)):
            return Evaluation("rejected", f"It compiles to the same program as candidate {twin}.", twin=twin)
        return replace(self._measure(job), program=built)

    def _measure(self, job: Job) -> Evaluation:
        try:
            with self._candidate(job.source) as (kernel, _):
                checker = Checker(kernel)
                coverage = checker.check(self._trials, MOST_REPEATS * (4 if job.bars is None else 1))
                cell, profile = self._describe(kernel, checker.operators)
                times = self._time(job, kernel, cell)
        except Refusal as refusal:
            return self._refused(refusal)
        timings = tuple(self._timing(*each, profile) for each in zip(self._workloads, times, strict=True))
        notes = [baselines.note for baselines in self._baselines if baselines.note][:1]
        if any(timing.bound_share > 1.25 for timing in timings):
            notes.append(
                "It is faster than the machine's peaks allow for the reference's work, and passed a timing with "
                "every result kept: it skips work that the result does not need."
            )
        return Evaluation("ok", "", cell, timings, profile, coverage, tuple(notes), self.hardware)

    def describe_hardware(self) -> str:
        """For an LLM. It may measure the machine's peaks, so nothing else may be running."""
        peaks = (
            f"{self.peaks.flops / 1e9:.0f} GFLOP/s in float32, {self.peaks.bandwidth[-1] / 1e9:.0f} GB/s from memory"
        )
        return f"{self.hardware}. {self._backend.details()} Measured peaks of all threads together: {peaks}."

    def rooflines(self) -> list[Roofline]:
        """One for each workload. It may measure the machine's peaks, so nothing else may be running."""
        work = [(each.task.label, each.operator, each.bytes, each.flops) for each in self._workloads]
        return [Roofline(*each, self.peaks.bound(*each[2:])[0], self.peaks.limit(*each[2:])) for each in work]

    @cached_property
    def peaks(self) -> roofline.Peaks:
        if not (peaks := roofline.read_peaks(file := roofline.peaks_file())):
            model = self._trusted()
            with model.process, as_machine_fault():
                peaks = roofline.Peaks(**model.request("measure_peaks", cache_folder()))
            roofline.save_peaks(peaks, file)
        return peaks

    def _refused(self, refusal: Refusal) -> Evaluation:
        return Evaluation(refusal.status, str(refusal), hardware=self.hardware)

    def _trusted(self) -> RemoteModel:
        return RemoteModel(Process(self._nursery, Limits(machine_memory())), self._builder)

    @contextlib.contextmanager
    def _candidate(self, source: str) -> Generator[tuple[RemoteModel, list]]:
        with Process(self._nursery, self._limits) as process:
            kernel = RemoteModel(process, self._builder)
            with blaming("loading the file"):
                units = kernel.request("load_kernel", self._backend_name, source, self._spec, self._builder.readable)
            if not isinstance(units, list) or len(units) > MAX_UNITS:
                raise Refusal("rejected", f"It asked for more than the limit of {MAX_UNITS} builds.")
            yield kernel, units

    def _describe(self, kernel: RemoteModel, operators: list[str]) -> tuple[Cell, Profile]:
        workload = self._workloads[0]
        with blaming(workload.trials[0].name):
            kernel.adopt(workload.oracle)
            arguments = Writer(kernel.process.arena).put_all(workload.trials[0].inputs)
            seen = kernel.request("profile", arguments, 1 if workload.is_slow else 5)
        with distrusting():
            launches = [(unit, str(name)) for unit, name in seen["launches"]]
            facts = [self._builder.facts(seen["units"][unit]).get(name) for unit, name in set(launches)]
            profile = Profile(tuple(name for _, name in launches), tuple(operators), min(1, float(seen["own_share"])))
        memory, parallelism = self._backend.levels(list(filter(None, facts)))
        compute = 0 if not launches else 1 if operators else 2 if len(launches) > 1 else 3
        return (memory, compute, parallelism), profile

    def _time(self, job: Job, kernel: RemoteModel, cell: Cell) -> list[Times]:
        pairs = list(zip(self._workloads, self._baselines, strict=True))
        if job.bars is not None:
            entries = [(each, {KERNEL: kernel, **baselines.sides(fresh=False)}) for each, baselines in pairs]
            return time_for_search(entries, job.bars.get(cell, 0.0), self.peaks)
        with self.between_timings():  # All compile together, since a suspended one may hold a lock that another needs.
            for baselines in self._baselines:
                baselines.wait()

        @contextlib.contextmanager
        def fresh_sides(baselines: Baselines) -> Generator[Sides]:
            with self._candidate(job.source) as (fresh, _):
                yield {KERNEL: fresh, **baselines.sides(fresh=True)}

        return [time_to_quote(each, partial(fresh_sides, baselines), self.peaks) for each, baselines in pairs]

    def _timing(self, workload: Workload, times: Times, profile: Profile) -> Timing:
        seconds = {name: median(each) for name, each in times.items()}
        return Timing(
            workload.task.label,
            seconds,
            {name: speedup(times, name) for name in times if name != KERNEL},
            len(times[KERNEL]),
            "warm" if workload.slides else "cold",
            self.peaks.bound(workload.bytes, workload.flops)[0] / seconds[KERNEL],
            self.peaks.bottleneck(workload.bytes, workload.flops, seconds[KERNEL], profile.own_share),
        )
