"""What runs in a child process: a candidate, a baseline or a build. The evaluator believes none of its claims."""

import collections
import contextlib
import functools
import gc
import itertools
import math
import mmap
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Generator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..runtime.compiler import BuildError
from ..runtime.weights import match_weights, move, named_weights
from ..tasks import TaskSpec
from ..tasks.draws import is_dense, tensors_in
from ..tasks.modules import describe_error, run_module
from ..tasks.task import Task, seeded
from .backends import Launch, Presence, Role, Unchecked, load_backend
from .backends.target import Target
from .isolation.channel import Channel
from .isolation.sandbox import confine
from .probe import Probe
from .tensors import Slot, describe

RECENT_RESULTS = 8
MAX_SETTINGS = 4096


@dataclass(frozen=True)
class Conditions:
    target: Target
    role: Role
    precision: str  # Of float32 matrix products on a GPU: the same for a candidate and its baselines.
    graphs: bool
    workshop: Path | None  # A candidate has one.
    readable: list[Path] | None  # None leaves the process unconfined.


def serve(channel: Channel, arena: int, scratch: Path) -> None:
    """Answer requests, each a method of Worker with its arguments, until the evaluator ends the process."""
    worker = Worker(channel, mmap.mmap(arena, 0), scratch)
    torch.set_grad_enabled(False)
    while True:
        method, arguments = channel.receive()
        try:
            channel.send({"result": getattr(worker, method)(*arguments)})
        except Unchecked as excuse:
            channel.send({"error": str(excuse), "kind": "excused"})
        except (Exception, SystemExit) as error:  # noqa: BLE001 - a candidate may raise anything
            kind = "declined" if type(error) is NotImplementedError else "unbuilt" if _is_unbuilt(error) else "failed"
            channel.send({"error": describe_error(error, "kernel") + _causes(error), "kind": kind})


def _is_unbuilt(error: BaseException) -> bool:
    return isinstance(error, BuildError) or any(kind.__name__ == "TritonError" for kind in type(error).__mro__)


def _causes(error: BaseException) -> str:
    """Triton puts a compile error's place in one exception, and what is wrong there in its cause."""
    cause = error.__cause__ if _is_unbuilt(error) else None
    return f"\n{type(cause).__name__}: {cause}{_causes(cause)}" if cause else ""


class Worker:
    def __init__(self, channel: Channel, arena: mmap.mmap, scratch: Path) -> None:
        self._channel, self._arena, self._scratch = channel, arena, scratch
        self._recent: collections.deque[Any] = collections.deque(maxlen=RECENT_RESULTS)
        self._kept: list[Any] = []
        self._staged: Callable[[], list[Any]] | None = None
        self._is_baseline = self._is_compiled = False

    # One of these two comes first, and decides what the process is.

    def build(self, target: Target, unit: Any, readable: list[Path], cores: set[int]) -> dict[str, Any]:
        """Confine this process and compile. No candidate's Python has run here, so the binary is the source's."""
        os.sched_setaffinity(0, cores)
        backend = load_backend(target)
        self._move_in()
        confine([self._scratch], readable, may_spawn=True)
        return backend.build(unit, self._scratch)

    def start(self, conditions: Conditions, environment: dict[str, str] | None) -> bool:
        """Get ready to run a model. Gives whether its device has memory of its own."""
        self._backend = backend = load_backend(conditions.target)
        self._device = device = backend.device(conditions.role)
        start = functools.partial(device.start, conditions.precision, conditions.graphs)
        if environment:
            os.environ.update(environment | dict(os.environ) | {"TORCHINDUCTOR_COMPILE_THREADS": "1"})
        if conditions.workshop:
            self._move_in()
        if conditions.workshop and conditions.readable is not None:
            readable, writable = device.files()
            folders = [self._scratch, *([conditions.workshop] * backend.spawns), *writable]
            confine(folders, conditions.readable + readable, backend.spawns, start, has_driver=bool(writable))
        else:
            start()
        if conditions.workshop:
            self._presence = Presence(conditions.role, self._request_build, conditions.workshop, device)
            backend.attach(self._presence)
        return device.is_apart

    def load_kernel(self, source: str, spec: TaskSpec) -> list[Any]:
        """Run a kernel file. Gives what the file has asked to be built."""
        self._module = run_module(source, "kernel", spec.helpers)
        self._model_class = self._module.ModelNew
        self._dtype = spec.dtype and getattr(torch, spec.dtype)
        return self._presence.units

    def load_reference(self, spec: TaskSpec, precision: str) -> None:
        torch.set_float32_matmul_precision(precision)
        task = Task(spec)
        self._model_class, self._dtype = task.module.Model, task.dtype
        self._is_baseline = True

    def measure_peaks(self, cache: Path, dtype: torch.dtype) -> dict[str, Any]:
        os.environ["KERNELQD_CACHE"] = str(cache)
        return asdict(self._device.peaks(dtype))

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
        self._arguments = arguments
        self._model = self._new_model()
        self._places = match_weights(shapes, self._model)
        self._forward: Any = self._model
        return [name for name in shapes if name not in self._places]

    def load_weights(self, slots: dict[str, Any]) -> None:
        views = tree_map_only(Slot, lambda slot: slot.view(self._arena), slots)
        self._load(self._model, {place: views[name] for name, place in self._places.items()})
        self._device.synchronize()

    def compile(self, arguments: list[Any]) -> None:
        self._forward, self._is_compiled = torch.compile(self._model, dynamic=False), True
        self._forward(*self._uploaded(arguments))
        self._device.synchronize()

    def weights(self) -> Any:
        own = named_weights(self._model)
        self._device.hold(dense := {name: own[place] for name, place in self._places.items() if is_dense(own[place])})
        return describe(dense, self._device.seen_as)

    def call(self, arguments: list[Any]) -> dict[str, Any]:
        """One call under the probe. Recent results stay alive, so that no new one can honestly share their memory."""
        self._device.release()
        inputs = self._uploaded(arguments, is_checked=True)
        with Probe() as probe:
            result = self._forward(*inputs)
        self._device.hold(result)
        self._device.synchronize()
        self._device.download()
        self._recent.append((result, inputs if self._device.is_apart else None))
        return {
            "output": self._described(result),
            "inputs": describe(tensors_in(inputs), self._device.seen_as),
            "operators": probe.operators,
            "overrun": probe.overrun(),
        }

    def rehearse(self, arguments: list[Any]) -> dict[str, Any]:
        """One call in which launches are built but not run, so that what they should write is garbage."""
        result, cut_short, inputs = None, None, self._uploaded(arguments)
        self._load(self._model, {})
        with self._watched() as launches, Probe() as probe:
            try:
                result = self._forward(*inputs)
            except Unchecked as excuse:
                cut_short = str(excuse)
            except (RuntimeError, IndexError, AssertionError) as error:
                if not launches or _is_unbuilt(error) or isinstance(error, NotImplementedError):
                    raise
                cut_short = f"perhaps for want of a launch's values, it raised {describe_error(error, 'kernel')}"
        found = {"output": self._described(result), "operators": probe.operators, "cut_short": cut_short}
        return self._account(launches, 0.0) | found

    def profile(self, arguments: list[Any], calls: int) -> dict[str, Any]:
        """The launches of one call, and the part of its time that they take."""
        inputs, shares, last = self._uploaded(arguments), [], []
        for _ in range(calls):
            with self._watched() as launches:
                started = time.perf_counter()
                self._forward(*inputs)
                self._device.synchronize()
                total = time.perf_counter() - started
            shares.append(sum(launch.seconds for launch in launches) / total)
            last = launches
        return self._account(last, sorted(shares)[calls // 2])

    def call_for_profiler(self, arguments: list[Any], warm_ups: int) -> None:
        inputs = self._uploaded(arguments)
        for _ in range(warm_ups):
            self._forward(*inputs)
        with self._device.profiled():
            self._forward(*inputs)
            self._device.synchronize()

    def arm(self, calls: list[list[Any]], has_state: bool, output_bytes: int) -> None:
        """Get ready to be timed on these arguments, whose values have not been written yet."""
        own = named_weights(self._model)
        weights = {place: own[place] for place in self._places.values()}
        count = 1 if has_state else self._device.models(sum(each.nbytes for each in tensors_in(weights)))
        self._calls, self._kept, self._results = [], [], self._device.results(output_bytes)
        self._recent.clear()
        others = [self._load(self._new_model(), weights) for _ in range(min(count, len(calls)) - 1)]
        forwards = [self._forward, *(torch.compile(m, dynamic=False) if self._is_compiled else m for m in others)]
        self._calls = list(zip(itertools.cycle(forwards), self._device.place(calls, self._arena), strict=False))
        gc.collect(0)
        gc.disable()

    def stage(self, count: int, keep: set[int]) -> None:
        """On a device with its own memory: all that comes before the clock starts."""
        self._staged = None
        self._staged = self._device.recorded(functools.partial(self._loop, count, keep))
        self._device.upload()

    def batch(self, count: int, keep: set[int]) -> list[Any]:
        """The timed request. Gives the results of the calls in `keep`."""
        kept = self._staged() if self._staged else self._loop(count, keep)
        self._device.synchronize()
        return [self._described(result) for result in kept]

    def download(self) -> None:
        self._device.download()

    def expose(self, address: int, size: int) -> int:
        return self._device.expose(address, size)

    def _loop(self, count: int, keep: set[int]) -> list[Any]:
        self._device.release()
        kept, recent = [], collections.deque(maxlen=self._results)
        self._kept = kept
        for i, (forward, inputs) in enumerate(self._calls[:count]):
            result = forward(*inputs)
            if i in keep:
                self._device.hold(result)
                kept.append(result)
            recent.append(result)
            del result
        return kept

    def _new_model(self) -> Any:
        with seeded(0):
            model = self._model_class(*self._arguments).eval()
        model = model.to(self._dtype) if self._dtype else model
        return move(model, self._device.name)

    def _load(self, model: Any, weights: dict[str, Any]) -> Any:
        own = named_weights(model)
        for place, values in weights.items():
            own[place].copy_(values)
        if not self._is_baseline and hasattr(model, "prepare"):
            model.prepare()
        return model

    def _uploaded(self, arguments: list[Any], is_checked: bool = False) -> list[Any]:
        (inputs,) = self._device.place([arguments], self._arena)
        self._device.upload(is_checked)
        return inputs

    @contextlib.contextmanager
    def _watched(self) -> Generator[list[Launch]]:
        self._presence.launches = launches = []
        try:
            with self._backend.watching(self._presence):
                yield launches
        finally:
            self._presence.launches = None

    def _account(self, launches: list[Launch], own_share: float) -> dict[str, Any]:
        listed = [[each.unit, each.name, each.facts] for each in launches]
        return {"units": self._presence.units, "launches": listed, "own_share": own_share}

    def _move_in(self) -> None:
        os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(self._scratch)
        sys.dont_write_bytecode = True

    def _request_build(self, unit: Any) -> str:
        self._channel.send({"build": unit})
        return self._channel.receive()

    def _described(self, result: Any) -> Any:
        try:
            return describe(result, self._device.seen_as)
        except TypeError as error:
            return {"odd": str(error)}
