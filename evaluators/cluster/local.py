"""Evaluating on this machine."""

import contextlib
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import torch

from ...conf import Config, RunError
from ...tasks import TaskSpec
from ..backends import choose_targets
from ..backends.gpu.discovery import visibility
from ..protocol.target import Target
from . import requests as r
from .dispatcher import Dispatcher, ServiceDied, Slot
from .interface import Note
from .service import Service
from .service_process import ServiceProcess
from .wait_limit import opening_seconds, too_slow_to_open

MOST_BUILDERS = 8
MOST_RESTARTS = 3  # Of a GPU's service, in a row.


class LocalCluster(Dispatcher):
    """The CPU is served by this process, in waves: kernels are built side by side, and then measured in turn.

    Each GPU has a process of its own, and this one builds for them all meanwhile.
    """

    def __init__(self, spec: TaskSpec, config: Config, note: Note) -> None:
        self._spec, self._config, self._note = spec, config, note
        self._cores = len(os.sched_getaffinity(0))
        self._gpus: dict[Slot, tuple[Target, int]] = {}  # With how often each has been restarted.
        self._stack = contextlib.ExitStack()
        targets = choose_targets(config.backend, config.arch, config.cluster.gpus)[: config.cluster.devices]
        try:
            opened, slots = self._open_gpus(targets) if targets[0].gpu else self._open_here(targets[0])
        except BaseException:
            self._stack.close()
            raise
        super().__init__(opened[0].device, self._on_lost)
        for text in dict.fromkeys(text for found in opened for text in found.warnings):
            note(text)
        for slot in slots:
            self.add(slot)

    def close(self) -> None:
        super().close()
        self._stack.close()

    def _open_here(self, target: Target) -> tuple[list[r.Opened], list[Slot]]:
        """With no device nothing is timed, so kernels are also checked side by side."""
        builds, service = self._config.cluster.builders or min(MOST_BUILDERS, self._cores), Service()
        slot = self._slot("this machine", service, builds, 1 if target.can_time else builds, target.can_time)
        return [service.handle(r.OpenEvaluator(self._spec, self._config.eval, target))], [slot]

    def _open_gpus(self, targets: Sequence[Target]) -> tuple[list[r.Opened], list[Slot]]:
        """A GPU's evaluator and its worker each keep a core."""
        self._threads = max(1, torch.get_num_threads() // len(targets))
        openings = [self._start_gpu(target, restarts=0) for target in targets]
        spare = max(1, min(MOST_BUILDERS * len(targets), self._cores - 2 * len(targets)))
        builders, service = self._config.cluster.builders, Service()
        builder = self._slot("this machine", service, builders * len(targets) if builders else spare, 0, False)
        opened = [self._wait_for(*opening) for opening in openings]
        service.handle(r.OpenBuilder(self._spec, self._config.eval, replace(targets[0], gpu=None)))
        return opened, [builder, *(slot for slot, _ in openings)]

    def _start_gpu(self, target: Target, restarts: int) -> tuple[Slot, Future[r.Opened]]:
        assert target.gpu
        environment = visibility([target.gpu]) | {"OMP_NUM_THREADS": str(self._threads)}
        slot = self._slot(f"GPU {target.gpu.number}", ServiceProcess(environment), 0, 1, True)
        self._gpus[slot] = target, restarts
        alone = replace(target, gpu=replace(target.gpu, number=0))
        return slot, slot.call(r.OpenEvaluator(self._spec, self._config.eval, alone))

    def _wait_for(self, slot: Slot, opening: Future[r.Opened]) -> r.Opened:
        try:
            return opening.result(opening_seconds(self._config.cluster))
        except TimeoutError:
            raise RunError(f"{slot.name} cannot be used. {too_slow_to_open(self._config.cluster)}") from None
        except ServiceDied as error:
            raise RunError(f"{slot.name} could not be opened. {error}") from None

    def _slot(
        self, name: str, service: Service | ServiceProcess, builds: int, measurements: int, is_exclusive: bool
    ) -> Slot:
        builders, evaluators = (
            ThreadPoolExecutor(max(1, builds), "builder"),
            ThreadPoolExecutor(max(1, measurements), "evaluator"),
        )
        for executor in (builders, evaluators):
            self._stack.callback(executor.shutdown, wait=False)
        self._stack.callback(service.close)

        def call(request: r.Request[Any]) -> Future[Any]:
            is_build = isinstance(request, r.Build | r.GetSearchSpace)
            return (builders if is_build else evaluators).submit(service.handle, request)

        return Slot(name, call, builds, measurements, is_exclusive)

    def _on_lost(self, slot: Slot, cause: BaseException) -> None:
        """Nothing else here would do better, so only a process that has died is worth replacing."""
        if not isinstance(cause, ServiceDied):
            raise cause
        target, restarts = self._gpus.pop(slot)
        if (restarts := 1 if slot.finished or slot.has_passed_self_test else restarts + 1) > MOST_RESTARTS:
            raise RunError(f"The evaluator of {slot.name} was lost {MOST_RESTARTS} times in a row. {cause}")
        self._note(f"The evaluator of {slot.name} was lost, and is started again. {cause}")
        threading.Thread(target=self._add_when_open, args=self._start_gpu(target, restarts), daemon=True).start()

    def _add_when_open(self, slot: Slot, opening: Future[r.Opened]) -> None:
        try:
            self._wait_for(slot, opening)
            self.add(slot)
        except Exception as error:  # noqa: BLE001 - it is raised again in the threads that wait
            self.fail(error)
