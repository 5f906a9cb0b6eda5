"""What a Ray actor runs: one evaluator, which builds, or owns a device, or both. Files come and go as bytes."""

import contextlib
import os
import threading
from collections.abc import Generator
from dataclasses import dataclass

import torch

from ...conf import EvalConfig
from ...tasks import TaskSpec
from ..backends import choose_targets
from ..backends.target import Target
from ..evaluator import Evaluator
from ..results import Built, Evaluation, Job, Roofline, SearchSpace
from .local import warnings_about


@dataclass(frozen=True)
class Report:
    """What a station has found on opening."""

    target: Target
    hardware: str
    description: str
    rooflines: list[Roofline]
    warnings: list[str]


class Station:
    def __init__(self) -> None:
        self._lock, self._builds, self._pause = threading.Lock(), 0, contextlib.ExitStack()

    def node(self) -> str:
        import ray

        return ray.get_runtime_context().get_node_id()

    def open(self, spec: TaskSpec, config: EvalConfig, target: Target | tuple[str, str | None, list | None]) -> Report:
        """Takes a target, or what `choose_targets` needs to find one here. Raises UsageError."""
        if threads := os.environ.get("OMP_NUM_THREADS"):  # Ray sets it to the cores that it gave, if nobody else has.
            torch.set_num_threads(int(threads))
        target = target if isinstance(target, Target) else choose_targets(*target)[0]
        warnings = warnings_about([target])
        self._evaluator = evaluator = Evaluator(spec, config, target)
        self._reference = f"{spec.text}\nModelNew = Model\n"
        return Report(target, evaluator.hardware, evaluator.describe_hardware(), evaluator.rooflines(), warnings)

    def build(self, job: Job) -> tuple[Evaluation | Built, SearchSpace | None]:
        with self._building():
            built = self._evaluator.build(job.source)
            if isinstance(built, Evaluation):
                return built, None
            space = self._evaluator.search_space(job.source) if job.is_new_text else None
            return self._evaluator.pack(job.source, built), space

    def judge(self, job: Job, built: Built) -> Evaluation:
        return self._evaluator.judge(job, built)

    def search_space(self, source: str) -> SearchSpace:
        return self._evaluator.search_space(source)

    def prove(self) -> None:
        """It returns only if the station can get through an evaluation of the reference."""
        self._evaluator.evaluate(Job(self._reference, bars={}))

    @contextlib.contextmanager
    def _building(self) -> Generator[None]:
        """The pause between timings lasts from the first of several builds to the end of the last."""
        with self._lock:
            if not self._builds:
                self._pause.enter_context(self._evaluator.between_timings())
            self._builds += 1
        try:
            yield
        finally:
            with self._lock:
                self._builds -= 1
                if not self._builds:
                    self._pause.close()
