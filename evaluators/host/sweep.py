"""Warm tuning: the settings of one kernel, checked once each and timed briefly, in one living process."""

from collections import deque
from collections.abc import Sequence

from ..correctness.checker import Checker
from ..correctness.remote_model import RemoteWorker
from ..protocol.errors import Refusal
from ..protocol.jobs import Built, SettingResult, Sweep
from ..protocol.results import KERNEL
from ..timing.rounds import SWEEP_BATCH, time_setting
from ..timing.timer import InterleavedTimer
from .testbed import Testbed


def run_sweep(testbed: Testbed, sweep: Sweep, builds: Sequence[Built]) -> list[SettingResult]:
    """After any fault the process is replaced, since its memory or its GPU context may be spoiled."""
    eager = {"eager": testbed.baselines.eager()}
    timers = [InterleavedTimer(workload, eager, SWEEP_BATCH) for workload in testbed.workloads]
    results: dict[str, SettingResult] = {}  # By program, so that identical binaries are timed once.
    waiting = deque({built.program: source for source, built in zip(sweep.sources, builds, strict=True)}.items())

    def measure(worker: RemoteWorker, source: str) -> SettingResult:
        worker.load_kernel(source, testbed.workloads[0].task.spec.helpers)
        speedups, checker = {}, Checker(worker)
        for workload in testbed.workloads:
            checker.check_first(workload.trials)
        for workload, timer in zip(testbed.workloads, timers, strict=True):
            timer.add(KERNEL, worker)
            best = max((result.speedups.get(workload.label, 0.0) for result in results.values()), default=0.0)
            speedups[workload.label] = time_setting(timer, best)
        return SettingResult("ok", speedups=speedups)

    with testbed.build_folder(builds) as folder:
        while waiting:
            with testbed.start_candidate(folder) as worker:
                first = waiting[0]
                try:
                    while waiting:
                        results[waiting[0][0]] = measure(worker, waiting[0][1])
                        waiting.popleft()
                except Refusal as refusal:
                    testbed.builder.workers.require_free_disk(refusal)
                    if waiting[0] is first or refusal.status == "timeout":  # Else an earlier one may be at fault.
                        results[waiting.popleft()[0]] = SettingResult(refusal.status, str(refusal))
    return [results[built.program] for built in builds]
