"""Evaluating on this machine."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ...conf import Config
from ...tasks import TaskSpec
from ..backends.target import Target, busy_warning
from ..evaluator import Evaluator
from ..isolation.sandbox import missing_protections
from ..results import Built, Evaluation, Job, Roofline, SearchSpace
from .spaces import Spaces

MOST_BUILDERS = 8

Waiting = tuple[Job, Future[Evaluation]]


def warnings_about(targets: Sequence[Target]) -> list[str]:
    return [*filter(None, (busy_warning(each.gpu) for each in targets if each.gpu)), *missing_protections()]


class LocalCluster:
    """This machine, with an evaluator for each of `targets`: its CPU, or its chosen GPUs.

    A timing needs every core, or at least an undisturbed one. So each evaluator takes jobs in waves: built side by
    side, then judged in turn.
    """

    def __init__(self, spec: TaskSpec, config: Config, targets: Sequence[Target]) -> None:
        with contextlib.ExitStack() as stack:
            self._evaluators = [stack.enter_context(Evaluator(spec, config.eval, target)) for target in targets]
            stack.pop_all()
        cores = len(os.sched_getaffinity(0))
        self._builders = config.cluster.builders or max(1, min(MOST_BUILDERS, cores // len(targets)))
        self._first, self.capacity = self._evaluators[0], (self._builders + 1) * len(targets)
        self.target, self.hardware = targets[0], self._first.hardware
        self._waiting: queue.SimpleQueue[Waiting | None] = queue.SimpleQueue()
        self._quiet = threading.Lock()  # Held while something is timed on the CPU.
        self._spaces = Spaces()
        self._threads = [
            threading.Thread(target=self._serve, args=[each], name="evaluator", daemon=True)
            for each in self._evaluators
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, job: Job) -> Future[Evaluation]:
        future: Future[Evaluation] = Future()
        self._waiting.put((job, future))
        return future

    def search_space(self, source: str) -> SearchSpace:
        if (space := self._spaces.take(source)) is not None:
            return space
        with self._quiet:
            return self._first.search_space(source)

    def describe_hardware(self) -> str:
        with self._quiet:
            return self._first.describe_hardware()

    def rooflines(self) -> list[Roofline]:
        with self._quiet:
            return self._first.rooflines()

    def close(self) -> None:
        for evaluator in self._evaluators:
            self._waiting.put(None)
            evaluator.close()
        deadline = time.monotonic() + 2
        for thread in self._threads:
            thread.join(timeout=max(0, deadline - time.monotonic()))

    def _serve(self, evaluator: Evaluator) -> None:
        quiet = contextlib.nullcontext() if self.target.arch else self._quiet
        with ThreadPoolExecutor(self._builders, "builder") as pool:
            while wave := self._next_wave():
                try:
                    with evaluator.between_timings():
                        builds = [pool.submit(self._prepare, evaluator, *each) for each in wave]
                        wait(builds)
                    for (job, future), build in zip(wave, builds, strict=True):
                        if built := build.result():
                            with quiet:
                                evaluation = evaluator.judge(job, built)
                            future.set_result(evaluation)
                except Exception as error:  # noqa: BLE001 - it is raised again in the thread that waits
                    for _, future in wave:
                        if not future.done():
                            future.set_exception(error)

    def _prepare(self, evaluator: Evaluator, job: Job, future: Future[Evaluation]) -> Evaluation | Built | None:
        """What is left to judge. With no device nothing is timed, so that too is done side by side."""
        built = evaluator.build(job.source)
        if job.is_new_text and isinstance(built, Built):
            self._spaces.add(job.source, evaluator.search_space(job.source))
        if self.target.can_time:
            return built
        future.set_result(evaluator.judge(job, built))
        return None

    def _next_wave(self) -> list[Waiting]:
        """Empty once the cluster is closed."""
        wave = [self._waiting.get()]
        while wave[-1] and len(wave) < self._builders:
            try:
                wave.append(self._waiting.get(timeout=0.05))  # The last result is about to be answered with a job.
            except queue.Empty:
                break
        return [each for each in wave if each] if wave[-1] else []
