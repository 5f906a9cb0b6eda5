"""The steps of a profile, of a kernel or a baseline, with a device or without."""

import contextlib
from dataclasses import replace

import torch

from ...runtime.weights import named_weights
from ...tasks.task import Task, TaskError
from ..backends.device import Device
from ..build import jit_cache
from ..correctness.arena_inputs import ArenaInputs
from ..correctness.remote_model import RemoteModel, RemoteWorker
from ..protocol import messages as m
from ..protocol.errors import Refusal, on_inputs
from ..protocol.jobs import Built
from ..protocol.profiles import CallProfile
from ..protocol.results import Breakdown
from ..timing.load import LoadMonitor
from ..worker.profiler import operator_times
from . import breakdown
from .testbed import Testbed
from .workers import WorkerFactory


def profile_kernel(testbed: Testbed, source: str, built: Built, workload: int) -> Breakdown:
    """Raises Refusal. The kernel's process has much say in the answer, so its inputs and weights are public."""
    task = testbed.workloads[workload].task
    with testbed.build_folder([built]) as folder:
        with testbed.start_candidate(folder) as worker:
            worker.load_kernel(source, task.spec.helpers)
            with on_inputs(f"the task's inputs ({task.label})"):
                weights = named_weights(task.model())
                model = worker.create_model(task, {name: tuple(weight.shape) for name, weight in weights.items()})
                worker.request(m.LoadWeights(model.number, ArenaInputs(worker.arena, weights).arguments))
                del weights
                profile, warnings = _profile(worker, model, task)
        jit_files = jit_cache.read_folder(folder)
    return _completed(breakdown.of_kernel(profile, source, jit_files, testbed.builder.workers), task.label, warnings)


def profile_baseline(testbed: Testbed, name: str) -> Breakdown:
    workload = testbed.workloads[0]
    try:
        with testbed.baselines.for_profiling(name) as worker:
            profile, warnings = _profile(worker, worker.model(workload.oracle), workload.task)
    except Refusal as refusal:
        return Breakdown(refusal.status, str(refusal), workload.label)
    return _completed(breakdown.of_baseline(profile), workload.label, warnings)


def profile_dry_run(workers: WorkerFactory, workload: str, source: str, built: Built) -> Breakdown:
    """Raises Refusal."""
    found, stopped = (
        breakdown.of_dry_run(built.dry_run.trace, source, built.jit_files, workers),
        built.dry_run.stopped_early,
    )
    return _completed(
        found, workload, [f"Its `forward` was not followed to the end: {stopped[:400]}."] if stopped else []
    )


def list_baseline(task: Task, name: str) -> Breakdown:
    """With no device: eager's operators in their order, if the reference runs on the meta device."""
    operators = []
    if name == "eager":
        with contextlib.suppress(TaskError):
            model, inputs = (meta := task.on("meta")).model(), meta.inputs()
            operators = operator_times(lambda: meta.run(model, inputs), Device(), 1)
    return replace(breakdown.of_operators(operators), workload=task.label)


def _profile(worker: RemoteWorker, model: RemoteModel, task: Task) -> tuple[CallProfile, list[str]]:
    """With warnings of other programs' load, which shows as waiting."""
    arguments = ArenaInputs(worker.arena, task.inputs()).arguments
    worker.device.release_memory()
    monitor = LoadMonitor()
    profile = worker.request(m.ProfileCall(model.number, arguments))
    return profile, [] if worker.device.has_own_memory else monitor.warnings(torch.get_num_threads())


def _completed(found: Breakdown, workload: str, warnings: list[str]) -> Breakdown:
    return replace(found, reason=" ".join([found.reason, *warnings]).strip(), workload=workload)
