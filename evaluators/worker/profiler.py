"""Timing a call and its parts from inside a worker. The figures are advice, and are never believed."""

import collections
import contextlib
import functools
import importlib
import math
import re
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch._C._profiler import _RecordFunctionFast

from ...tasks.draws import tensors_in
from ...tasks.modes import DispatchMode
from ..backends.device import Device
from ..protocol.jobs import Launch
from ..protocol.profiles import OperatorTime
from .probe import does_work

SAMPLED_SECONDS = 0.6
BATCH_SECONDS, BATCHES = 0.02, 5
MOST_REPEATS = 15
MOST_SHAPES = 4  # In an operator's name.

Call = Callable[[], object]


class OperatorTimer(DispatchMode):
    """Times each operator that reads or writes elements."""

    def __init__(self, device: Device) -> None:
        super().__init__()
        self._device = device
        self.times: list[tuple[str, float]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        call = functools.partial(func, *args, **(kwargs or {}))
        if not does_work(func):
            return call()
        result, seconds = self._device.timed(call)
        shapes = [tensor.shape for tensor in tensors_in(args) or tensors_in(result) if not tensor.is_nested]
        self.times.append((_with_shapes(str(func.overloadpacket), shapes), seconds))
        return result


def call_seconds(call: Call, device: Device) -> float:
    """The least over a few batches, since noise would pass for overhead. The first ones warm it up."""
    times, count = list[float](), 1
    while len(times) < 2 or (len(times) < BATCHES + 2 and times[-1] < BATCHES * BATCH_SECONDS):
        device.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            call()
        device.synchronize()
        times.append((time.perf_counter() - started) / count)
        count = math.ceil(BATCH_SECONDS / times[-1])
    return min(times[1:])


def repeats(seconds: float) -> int:
    """How often to time the parts of a call that takes this long."""
    return max(1, min(MOST_REPEATS, int(BATCHES * BATCH_SECONDS / seconds)))


def operator_times(call: Call, device: Device, calls: int) -> list[OperatorTime]:
    runs = []
    for _ in range(calls):
        with OperatorTimer(device) as timer:
            call()
        runs.append(timer.times)
    return median_totals(runs)


def compiled_kernel_times(call: Call, device: Device, calls: int) -> list[OperatorTime]:
    """By PyTorch's profiler, since a dispatch mode would turn torch.compile off."""
    activities = (
        torch.profiler.supported_activities() if device.has_own_memory else [torch.profiler.ProfilerActivity.CPU]
    )
    with _naming_cpp_kernels(), torch.profiler.profile(activities=activities, record_shapes=True) as profile:
        for _ in range(calls):
            call()
        device.synchronize()
    events: Any = profile.events()
    on_device = [event for event in events if event.device_type.name != "CPU" and not event.is_user_annotation]
    times = [(event.name, event.device_time_total / 1e6) for event in on_device]
    totals = median_totals([times or list(_outermost_kernels(event for event in events if not event.cpu_parent))])
    return [OperatorTime(total.name, total.seconds / calls, max(1, total.runs // calls)) for total in totals]


def median_totals(calls: Sequence[Sequence[tuple[str, float]]]) -> list[OperatorTime]:
    """From the named times within each of several calls, to each name's total in a typical call."""
    totals = collections.defaultdict[str, list[float]](lambda: [0.0] * len(calls))
    for number, times in enumerate(calls):
        for name, seconds in times:
            totals[name][number] += seconds
    runs = collections.Counter(name for name, _ in calls[-1])
    return [OperatorTime(name, statistics.median(totals[name]), count) for name, count in runs.items()]


def median_launches(calls: Sequence[Sequence[Launch]]) -> list[Launch]:
    """The last call's, each with its median time in the calls that made as many."""
    alike = [launches for launches in calls if len(launches) == len(calls[-1])]
    return [
        replace(same[-1], seconds=statistics.median(launch.seconds for launch in same))
        for same in zip(*alike, strict=True)
    ]


def _outermost_kernels(events: Iterable[Any]) -> Iterator[tuple[str, float]]:
    for event in events:
        if re.match(r"\w+::\w+$|cpp_", event.name):
            shapes = [shape for shape in event.input_shapes or () if shape]
            yield _with_shapes(event.name.replace("::", "."), shapes), event.cpu_time_total / 1e6
        else:
            yield from _outermost_kernels(event.cpu_children)


@contextlib.contextmanager
def _naming_cpp_kernels() -> Generator[None]:
    """Inductor's own `enable_kernel_profile` would compile them again, and not as they are timed."""

    def recorded(name: str, kernel: Callable[..., Any], *arguments: Any) -> Any:
        with _RecordFunctionFast(name):
            return kernel(*arguments)

    with contextlib.ExitStack() as stack:
        for module in importlib.import_module("torch._inductor.codecache").PyCodeCache.modules:
            for name, kernel in list(vars(module).items()):
                if name.startswith("cpp_") and callable(kernel):
                    stack.callback(setattr, module, name, kernel)
                    setattr(module, name, functools.partial(recorded, name, kernel))
        yield


def _with_shapes(name: str, shapes: Sequence[Sequence[int]]) -> str:
    listed = ", ".join(str(list(shape)) for shape in shapes[:MOST_SHAPES])
    return f"{name}({listed}{', ...' if len(shapes) > MOST_SHAPES else ''})" if shapes else name
