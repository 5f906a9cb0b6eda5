"""Checking, describing and timing a kernel on the device that it is for."""

import contextlib
import tempfile
from collections.abc import Generator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import torch

from ..conf import EvalConfig, RunError, UsageError
from ..runtime.compiler import cache_folder
from ..tasks.draws import tensors_in
from ..tasks.task import Task
from .backends.gpu import nsight
from .baselines import Baselines
from .bench import Bench
from .correctness.checker import MOST_REPEATS, Checker, blaming
from .correctness.trials import unseen_trials
from .isolation.process import Limits
from .remote import RemoteModel, as_machine_fault
from .results import Caches, Cell, Evaluation, Job, Profile, Refusal, Roofline, Timing
from .tensors import Writer
from .timing import load, roofline
from .timing.plans import CLEAR_LOSS, Sides, time_for_search, time_to_quote
from .timing.race import KERNEL, Times, speedup
from .workload import Workload


class Measuring:
    """Raises TaskError if no kernel could be judged on the task."""

    def __init__(self, task: Task, bench: Bench, tolerance: float, config: EvalConfig) -> None:
        self._spec, self._bench, self._config = task.spec, bench, config
        sized = task.workloads(for_gpu=bool(bench.target.arch))
        self._workloads = [Workload(each, tolerance, config.allow_constant_output) for each in sized]
        self._trials = [trial for workload in self._workloads for trial in workload.trials]
        self._trials += unseen_trials(self._workloads[0].trials, tolerance)
        if config.cuda_graphs and any(each.oracle.changed_weights for each in self._workloads):
            raise UsageError("eval.cuda_graphs cannot time a reference that changes its weights.")
        compiles = "compile" in config.baselines
        self._baselines = [Baselines(each, bench.trusted, bench.precision, compiles) for each in self._workloads]
        self._has_nsight = bool(config.nsight and bench.target.gpu and nsight.command(Path()))
        # The reference is timed on the CPU, which says little of a GPU.
        self.rough_seconds = 0.0 if bench.target.gpu else sum(each.rough_seconds for each in self._workloads)

    def close(self) -> None:
        for baselines in self._baselines:
            baselines.close()

    @contextlib.contextmanager
    def between_timings(self) -> Generator[None]:
        with contextlib.ExitStack() as stack:
            for baselines in self._baselines:
                stack.enter_context(baselines.compiling())
            yield

    def wait_for_baselines(self) -> None:
        with self.between_timings():  # All compile together, since a suspended one may hold a lock that another needs.
            for baselines in self._baselines:
                baselines.wait()

    def judge(self, job: Job, limits: Limits) -> Evaluation:
        """Raises Refusal. Each candidate has a new process, so an error that poisons a GPU's context ends with it."""
        peaks = self.peaks
        with self._bench.device_alone(), self._bench.candidate(job.source, "run", limits) as (kernel, _):
            checker = Checker(kernel)
            coverage = checker.check(self._trials, MOST_REPEATS * (4 if job.bars is None else 1))
            cell, profile = self._bench.describe(self._profile(kernel, "profile"), checker.operators)
            if job.bars is None:
                self.wait_for_baselines()
            watch = load.Watch()
            times = self._time(job, kernel, cell, limits)
            warnings = watch.warnings(torch.get_num_threads()) if job.bars is None and not kernel.is_apart else []
        caches: list[Caches] = [("warm" if each.slides and not kernel.is_apart else "cold") for each in self._workloads]
        timings = tuple(_timing(*each, profile, peaks) for each in zip(self._workloads, times, caches, strict=True))
        notes = [baselines.note for baselines in self._baselines if baselines.note][:1] + warnings
        if any(timing.bound_share > 1.25 for timing in timings):
            notes.append(
                "It is faster than the machine's peaks allow for the reference's work, and passed a timing with every "
                "result kept: it skips work that the result does not need, or the peaks were measured too low."
            )
            if not self._bench.target.arch:
                roofline.forget_peaks()
        if kernel.is_apart and not all(each.slides for each in self._workloads):
            notes.append(
                "Each timed call of this task needs inputs of its own, so its batches are short. On a GPU that makes "
                "times too long, and speed-ups too near 1."
            )
        evaluation = Evaluation("ok", "", cell, timings, profile, coverage, tuple(notes))
        bars = job.bars or {}
        is_elite = evaluation.fitness > max(bars.get(cell, 0), CLEAR_LOSS * max(bars.values(), default=0))
        return self._with_metrics(evaluation, job.source, limits) if is_elite and self._has_nsight else evaluation

    def rooflines(self) -> list[Roofline]:
        work = [(each.task.label, each.operator, each.bytes, each.flops) for each in self._workloads]
        return [Roofline(*each, self.peaks.bound(*each[2:])[0], self.peaks.limit(*each[2:])) for each in work]

    @cached_property
    def peaks(self) -> roofline.Peaks:
        """A CPU's are kept in the cache. A GPU's take under a second, and depend on the task's dtype."""
        file = None if self._bench.target.arch else roofline.peaks_file()
        if not (peaks := file and roofline.read_peaks(file)):
            given = tensors_in([self._workloads[0].trials[0].inputs, self._workloads[0].oracle.weights])
            wide = [each for each in given if each.is_floating_point() and each.element_size() > 1]
            dtype = max(wide, key=lambda each: each.numel()).dtype if wide else torch.float32
            watch = load.Watch()
            with self._bench.device_alone(), (model := self._bench.trusted()).process, as_machine_fault():
                peaks = roofline.Peaks(**model.request("measure_peaks", cache_folder(), dtype))
            if file and not watch.warnings(torch.get_num_threads()):
                roofline.save_peaks(peaks, file)
        return peaks

    def _profile(self, kernel: RemoteModel, request: str) -> dict:
        workload = self._workloads[0]
        with blaming(workload.trials[0].name):
            kernel.adopt(workload.oracle)
            arguments = Writer(kernel.process.arena).put_all(workload.trials[0].inputs)
            return kernel.request(request, arguments, 1 if workload.is_slow and not kernel.is_apart else 5)

    def _with_metrics(self, evaluation: Evaluation, source: str, limits: Limits) -> Evaluation:
        """They are only advice, so a failure is noted once and blames nobody."""
        assert evaluation.profile
        with tempfile.NamedTemporaryFile("r") as log, self._bench.device_alone():
            bench = Bench(self._spec, self._config, self._bench.target, nsight.command(Path(log.name)))
            bench.precision = self._bench.precision
            with contextlib.suppress(Refusal, RunError), contextlib.ExitStack() as stack:
                stack.callback(bench.close, 30)  # The report is written as it ends.
                kernel, _ = stack.enter_context(bench.candidate(source, "run", limits))
                self._profile(kernel, "call_for_profiler")
            said = Path(log.name).read_text(errors="replace")
        if lines := nsight.read_metrics(said):
            return replace(
                evaluation, profile=replace(evaluation.profile, feedback=(*evaluation.profile.feedback, *lines))
            )
        self._has_nsight = False
        return replace(evaluation, notes=(*evaluation.notes, f"Nsight Compute gave no metrics. {said[-300:]}".strip()))

    def _time(self, job: Job, kernel: RemoteModel, cell: Cell, limits: Limits) -> list[Times]:
        pairs = list(zip(self._workloads, self._baselines, strict=True))
        if job.bars is not None:
            entries = [(each, {KERNEL: kernel, **baselines.sides(fresh=False)}) for each, baselines in pairs]
            return time_for_search(entries, job.bars.get(cell, 0.0), self.peaks)

        @contextlib.contextmanager
        def fresh_sides(baselines: Baselines) -> Generator[Sides]:
            with self._bench.candidate(job.source, "run", limits) as (fresh, _):
                yield {KERNEL: fresh, **baselines.sides(fresh=True)}

        return [time_to_quote(each, partial(fresh_sides, baselines), self.peaks) for each, baselines in pairs]


def _timing(workload: Workload, times: Times, caches: Caches, profile: Profile, peaks: roofline.Peaks) -> Timing:
    seconds = {name: median(each) for name, each in times.items()}
    return Timing(
        workload.task.label,
        seconds,
        {name: speedup(times, name) for name in times if name != KERNEL},
        len(times[KERNEL]),
        caches,
        peaks.bound(workload.bytes, workload.flops)[0] / seconds[KERNEL],
        peaks.bottleneck(workload.bytes, workload.flops, seconds[KERNEL], profile.own_share),
    )
