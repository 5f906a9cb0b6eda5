"""Where evaluations run. The search sees only the Cluster protocol."""

import os
import queue
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from ..conf import Config
from ..tasks import TaskSpec
from .evaluator import Evaluator
from .results import Evaluation, Job, Roofline, SearchSpace

MOST_BUILDERS = 8

Waiting = tuple[Job, Future[Evaluation]]


class Cluster(Protocol):
    hardware: str
    capacity: int  # How many jobs keep it busy.

    def submit(self, job: Job) -> Future[Evaluation]:
        """The future fails only for a fault of the machine, never for one of the kernel."""
        ...

    def search_space(self, source: str) -> SearchSpace: ...

    def describe_hardware(self) -> str: ...

    def rooflines(self) -> list[Roofline]: ...

    def close(self) -> None:
        """Ends every process, and abandons the jobs that are not done."""
        ...


class LocalCluster:
    """This machine. A timing needs every core, so jobs go in waves: built side by side, then judged in turn."""

    def __init__(self, spec: TaskSpec, config: Config) -> None:
        self._evaluator = Evaluator(spec, config.eval, config.backend)
        self._builders = config.cluster.builders or min(MOST_BUILDERS, len(os.sched_getaffinity(0)))
        self.hardware, self.capacity = self._evaluator.hardware, self._builders + 1
        self._waiting: queue.SimpleQueue[Waiting | None] = queue.SimpleQueue()
        self._quiet = threading.Lock()  # Held while something is timed.
        self._thread = threading.Thread(target=self._serve, name="evaluator", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> Future[Evaluation]:
        future: Future[Evaluation] = Future()
        self._waiting.put((job, future))
        return future

    def search_space(self, source: str) -> SearchSpace:
        with self._quiet:
            return self._evaluator.search_space(source)

    def describe_hardware(self) -> str:
        with self._quiet:
            return self._evaluator.describe_hardware()

    def rooflines(self) -> list[Roofline]:
        with self._quiet:
            return self._evaluator.rooflines()

    def close(self) -> None:
        self._waiting.put(None)
        self._evaluator.close()
        self._thread.join(timeout=2)

    def _serve(self) -> None:
        with ThreadPoolExecutor(self._builders, "builder") as pool:
            while wave := self._next_wave():
                try:
                    with self._evaluator.between_timings():
                        builds = list(pool.map(self._evaluator.build, [job.source for job, _ in wave]))
                    for (job, future), built in zip(wave, builds, strict=True):
                        with self._quiet:
                            evaluation = self._evaluator.judge(job, built)
                        future.set_result(evaluation)
                except Exception as error:  # noqa: BLE001 - it is raised again in the thread that waits
                    for _, future in wave:
                        if not future.done():
                            future.set_exception(error)

    def _next_wave(self) -> list[Waiting]:
        """Empty once the cluster is closed."""
        wave = [self._waiting.get()]
        while wave[-1] and len(wave) < self._builders:
            try:
                wave.append(self._waiting.get(timeout=0.05))  # The last result is about to be answered with a job.
            except queue.Empty:
                break
        return [each for each in wave if each] if wave[-1] else []
