"""What runs in a child process: a candidate, a baseline or a build. The evaluator believes none of its claims."""

import collections
import gc
import itertools
import math
import mmap
import os
import random
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..runtime.weights import match_weights, named_weights
from ..tasks import TaskSpec
from ..tasks.draws import is_dense, tensors_in
from ..tasks.modules import describe_error, run_module
from ..tasks.task import Task, seeded
from .backends import Backend, load_backend
from .isolation.channel import Channel
from .isolation.sandbox import confine
from .probe import Probe
from .tensors import Slot, describe
from .timing.roofline import measure_peaks

RECENT_RESULTS = 8
MAX_SETTINGS = 4096


def serve(channel: Channel, arena: int, scratch: Path) -> None:
    """Answer requests, each a method of Worker with its arguments, until the evaluator ends the process."""
    worker = Worker(channel, mmap.mmap(arena, 0), scratch)
    torch.set_grad_enabled(False)
    while True:
        method, arguments = channel.receive()
        try:
            channel.send({"result": getattr(worker, method)(*arguments)})
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a candidate may raise anything
            channel.send({"error": describe_error(error, "kernel"), "declined": type(error) is NotImplementedError})


class Worker:
    def __init__(self, channel: Channel, arena: mmap.mmap, scratch: Path) -> None:
        self._channel, self._arena, self._scratch = channel, arena, scratch
        self._recent: collections.deque[Any] = collections.deque(maxlen=RECENT_RESULTS)
        self._kept: list[Any] = []
        self._is_baseline = False

    # One of these four comes first, and decides what the process is.

    def load_kernel(self, backend: str, source: str, spec: TaskSpec, readable: list[Path]) -> list[Any]:
        """Confine this process and run a kernel file. Gives what the file has asked to be built."""
        self._backend = self._confined(backend, readable, may_spawn=False)
        self._launches = self._backend.attach(self._request_build)
        self._module = run_module(source, "kernel", spec.helpers)
        self._model_class = self._module.ModelNew
        self._dtype = spec.dtype and getattr(torch, spec.dtype)
        return self._launches.units

    def load_reference(self, spec: TaskSpec, precision: str, environment: dict[str, str]) -> None:
        os.environ.update(environment | dict(os.environ) | {"TORCHINDUCTOR_COMPILE_THREADS": "1"})
        torch.set_float32_matmul_precision(precision)
        task = Task(spec)
        self._model_class, self._dtype = task.module.Model, task.dtype
        self._is_baseline = True

    def build(self, backend: str, unit: Any, readable: list[Path], cores: set[int]) -> dict[str, Any]:
        """Confine this process and compile. No candidate's Python has run here, so the binary is the source's."""
        os.sched_setaffinity(0, cores)
        return self._confined(backend, readable, may_spawn=True).build(unit, self._scratch)

    def measure_peaks(self, cache: Path) -> dict[str, Any]:
        os.environ["KERNELQD_CACHE"] = str(cache)
        return asdict(measure_peaks())

    def settings(self) -> dict[str, Any]:
        """The kernel file's PARAMS, and up to MAX_SETTINGS combinations of its CHOICES that it allows."""
        params, choices = getattr(self._module, "PARAMS", {}), getattr(self._module, "CHOICES", {})
        choices = {name: list(values) for name, values in choices.items() if name in params}
        if math.prod(map(len, choices.values())) <= MAX_SETTINGS:
            rows = list(itertools.product(*choices.values()))
        else:
            pick = random.Random(0).choice
            rows = [tuple(map(pick, choices.values())) for _ in range(MAX_SETTINGS)]
        allowed = getattr(self._module, "allowed", lambda params: True)
        combinations = [params | dict(zip(choices, row, strict=True)) for row in rows]
        return {"params": params, "choices": choices, "allowed": list(filter(allowed, combinations))}

    def construct(self, arguments: list[Any], shapes: dict[str, tuple[int, ...]]) -> list[str]:
        """Make the model. Gives the names of the reference's weights that have no place in it."""
        with seeded(0):
            model = self._model_class(*arguments).eval()
        self._model = model.to(self._dtype) if self._dtype else model
        self._places = match_weights(shapes, self._model)
        self._forward: Any = self._model
        return [name for name in shapes if name not in self._places]

    def load_weights(self, slots: dict[str, Any]) -> None:
        own = named_weights(self._model)
        for name, place in self._places.items():
            own[place].copy_(self._views(slots[name]))
        if not self._is_baseline and hasattr(self._model, "prepare"):
            self._model.prepare()

    def compile(self, arguments: list[Any]) -> None:
        self._forward = torch.compile(self._model, dynamic=False)
        self._forward(*self._views(arguments))

    def weights(self) -> Any:
        own = named_weights(self._model)
        return describe({name: own[place] for name, place in self._places.items() if is_dense(own[place])})

    def call(self, arguments: list[Any]) -> dict[str, Any]:
        """One call under the probe. Recent results stay alive, so that no new one can honestly share their memory."""
        inputs = self._views(arguments)
        with Probe() as probe:
            result = self._forward(*inputs)
        self._recent.append(result)
        return {
            "output": self._described(result),
            "inputs": describe(tensors_in(inputs)),
            "operators": probe.operators,
            "overrun": probe.overrun(),
        }

    def profile(self, arguments: list[Any], calls: int) -> dict[str, Any]:
        """The launches of one call, and the part of its time that they take."""
        inputs, shares, launches = self._views(arguments), [], []
        for _ in range(calls):
            with self._launches.recorded() as seen:
                started = time.perf_counter()
                self._forward(*inputs)
                total = time.perf_counter() - started
            shares.append(sum(launch.seconds for launch in seen) / total)
            launches = [[launch.unit, launch.name] for launch in seen]
        return {"units": self._launches.units, "launches": launches, "own_share": sorted(shares)[calls // 2]}

    def arm(self, calls: list[list[Any]]) -> None:
        """Get ready to be timed on these arguments, whose values have not been written yet."""
        self._calls = [self._views(arguments) for arguments in calls]
        self._recent.clear()
        self._kept = []
        gc.collect(0)
        gc.disable()

    def batch(self, count: int, keep: set[int]) -> list[Any]:
        """The timed loop. Gives the results of the calls in `keep`."""
        forward, kept = self._forward, []
        self._kept = kept
        for i, inputs in enumerate(self._calls[:count]):
            result = forward(*inputs)
            if i in keep:
                kept.append(result)
            del result
        return [self._described(result) for result in kept]

    def _confined(self, name: str, readable: list[Path], may_spawn: bool) -> Backend:
        backend = load_backend(name)
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(self._scratch)
        sys.dont_write_bytecode = True
        confine(self._scratch, readable, may_spawn)
        return backend

    def _request_build(self, unit: Any) -> str:
        self._channel.send({"build": unit})
        return self._channel.receive()

    def _views(self, tree: Any) -> Any:
        return tree_map_only(Slot, lambda slot: slot.view(self._arena), tree)

    @staticmethod
    def _described(result: Any) -> Any:
        try:
            return describe(result)
        except TypeError as error:
            return {"odd": str(error)}
