"""Where tensors live and kernels run."""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch

from ...tasks.memory import machine_memory
from ..protocol.messages import Precision
from ..protocol.results import Peaks
from .arena import Arena, create_host_arena, open_host_arena

T = TypeVar("T")


class Device:
    """The host. A device with memory of its own overrides all of this."""

    name = "cpu"  # What a model is moved to.
    reported_as = "cpu"  # What its tensors give as their device.
    has_own_memory = False
    cache_bytes = 0  # Of the last cache, if timed calls are to find it cold.

    @property
    def memory_bytes(self) -> int:
        """What an evaluation may use. The host's other half is for the memory that timed processes keep."""
        return machine_memory() // 2

    def driver_files(self) -> tuple[list[Path], list[Path]]:
        """What its driver must be able to read, and to write."""
        return [], []

    def start(self, precision: Precision) -> None:
        """Once in each process that uses it."""

    def create_arena(self, size: int) -> Arena:
        return create_host_arena(size)

    def open_arena(self, handle: Any) -> Arena:
        return open_host_arena(handle)

    def synchronize(self) -> None:
        """Wait for all work that this process has launched, on any stream."""

    def delay_stream(self) -> None:
        """Keep the current stream busy for longer than Python takes to launch a call."""

    def timed(self, call: Callable[[], T]) -> tuple[T, float]:
        """Its result, and the seconds that the device worked on it."""
        self.synchronize()
        started = time.perf_counter()
        result = call()
        self.synchronize()
        return result, time.perf_counter() - started

    def flush_cache(self) -> None: ...

    def release_memory(self) -> None:
        """Let other processes have what this one has freed."""

    def capture(self, batch: Callable[[], T]) -> Callable[[], T]:
        """As a graph, whose replay gives the same tensors."""
        raise NotImplementedError

    def profiling(self) -> contextlib.AbstractContextManager[Any]:
        """Around the call that an outside profiler is to see."""
        return contextlib.nullcontext()

    def measure_peaks(self, dtype: torch.dtype) -> Peaks:
        raise NotImplementedError
