"""Where a child's tensors live. The evaluator only ever writes and reads host memory."""

import contextlib
import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from .tensors import ALIGNMENT, GUARD_BYTES, POISON, Slot, flat
from .timing.roofline import WORKING_SETS, Peaks, measure_peaks

HOLD_BACK = 10_000_000  # Clock cycles, about 5 ms: longer than it takes Python to launch a checked call.
MOST_MODELS = 32
SMALL_WEIGHTS = 1 << 20  # Bytes. Fewer would stay in a real model's L2 too.


class Device:
    """The CPU, which works on the evaluator's arena itself."""

    name = "cpu"  # What a model is moved to.
    seen_as = "cpu"  # What its tensors say of themselves.
    is_apart = False  # Whether it has memory of its own.

    def files(self) -> tuple[list[Path], list[Path]]:
        """What its driver must be able to read, and to write."""
        return [], []

    def start(self, precision: str, graphs: bool) -> None:
        """Called once files are restricted, and before system calls are."""

    def place(self, calls: list[Any], arena: mmap.mmap) -> list[Any]:
        """`calls` with a tensor for each Slot. Their values arrive with `upload`."""
        return tree_map_only(Slot, lambda slot: slot.view(arena), calls)

    def upload(self, is_checked: bool = False) -> None: ...

    def download(self) -> None:
        """Bring the inputs back, so that the evaluator sees what was written to them or next to them."""

    def hold(self, result: Any) -> None:
        """Keep its tensors' values as a user's next operation would find them, until `release`."""

    def release(self) -> None: ...

    def expose(self, address: int, size: int) -> int:
        """Where a held tensor lies in host memory."""
        return address

    def synchronize(self) -> None: ...

    def models(self, weight_bytes: int) -> int:
        """How many copies of a model take turns in a timed batch."""
        return 1

    def results(self, output_bytes: int) -> int:
        """How many of a timed batch's latest results stay alive, so that new ones go to other memory."""
        return 0

    def recorded(self, batch: Callable[[], Any]) -> Callable[[], Any]:
        return batch

    def profiled(self) -> contextlib.AbstractContextManager[Any]:
        """Around the call that an outside profiler is to see."""
        return contextlib.nullcontext()

    def peaks(self, dtype: torch.dtype) -> Peaks:
        return measure_peaks()


class Mirror(Device):
    """A device with memory of its own, and a last cache of `cache` bytes that timed calls find cold.

    Calls take turns on enough replicas of the inputs, weights and outputs to outgrow the cache. So nothing has to
    run between calls, and a batch needs no clock but the evaluator's, however short a call is.
    """

    is_apart = True

    def __init__(self, name: str, cache: int) -> None:
        self.name = self.seen_as = name
        self._cache = cache
        self._held: dict[tuple[int, int], Tensor] = {}

    def place(self, calls: list[Any], arena: mmap.mmap) -> list[Any]:
        end = max((each.offset + each.size for each in tree_leaves(calls) if isinstance(each, Slot)), default=0)
        size = -(-(end + GUARD_BYTES) // ALIGNMENT) * ALIGNMENT
        used = sum(each.size for each in tree_leaves(calls[0]) if isinstance(each, Slot))
        self._has_values, replicas = False, min(len(calls), self._to_outgrow(used), max(2, 8 * self._cache // size))
        self._host = torch.frombuffer(arena, dtype=torch.uint8, count=size)
        self._memory = torch.empty((replicas, size), dtype=torch.uint8, device=self.name)
        storage = self._memory.untyped_storage()

        def view(slot: Slot, start: int) -> Tensor:
            part = storage[start + slot.offset : start + slot.offset + slot.size]
            return torch.empty(0, dtype=slot.dtype, device=self.name).set_(part, 0, slot.shape, slot.strides)

        starts = (number % replicas * size for number in range(len(calls)))
        return [
            tree_map_only(Slot, lambda slot, s=s: view(slot, s), call) for s, call in zip(starts, calls, strict=True)
        ]

    def upload(self, is_checked: bool = False) -> None:
        """A checked call finds its inputs poisoned until the stream reaches it, which shows a launch on another."""
        values = self._host.to(self.name, copy=True)
        if is_checked:
            self._memory.fill_(POISON)
            self._hold_back()
        self._memory.copy_(values)
        self._has_values = True
        if not is_checked:
            torch.zeros(2 * self._cache, dtype=torch.uint8, device=self.name)
            self.synchronize()

    def download(self) -> None:
        self._host.copy_(self._memory[0])

    def hold(self, result: Any) -> None:
        for leaf in tree_leaves(result):
            if type(leaf) in (Tensor, torch.nn.Parameter) and leaf.layout == torch.strided:
                self._held[leaf.data_ptr(), flat(leaf).nbytes] = flat(leaf).clone()

    def release(self) -> None:
        self._held.clear()

    def expose(self, address: int, size: int) -> int:
        self._exposed = self._held[address, size].cpu()
        return self._exposed.data_ptr()

    def models(self, weight_bytes: int) -> int:
        return 1 if weight_bytes < SMALL_WEIGHTS else min(MOST_MODELS, self._to_outgrow(weight_bytes))

    def results(self, output_bytes: int) -> int:
        return self._to_outgrow(output_bytes)

    def _to_outgrow(self, size: int) -> int:
        return 1 + -(-2 * self._cache // max(size, 1))

    def _hold_back(self) -> None: ...


class Cuda(Mirror):
    """The one GPU that the process sees, NVIDIA's or AMD's. All that needs a real device to run is in this class."""

    def __init__(self, cache: int) -> None:
        super().__init__("cuda", cache)

    def files(self) -> tuple[list[Path], list[Path]]:
        readable = (
            "/sys",
            "/proc/driver",
            "/proc/sys/vm",
            "/proc/devices",
            "/proc/modules",
            "/opt/rocm",
            "/opt/nvidia",
        )
        # The driver names its threads through /proc, and fails to start if it may not.
        writable = ("/proc/self/task", "/dev/kfd", "/dev/dri", "/dev/dxg")
        return list(map(Path, readable)), [*map(Path, writable), *Path("/dev").glob("nvidia*")]

    def start(self, precision: str, graphs: bool) -> None:
        self._graphs = graphs
        torch.set_float32_matmul_precision(precision)
        torch.backends.cudnn.allow_tf32 = precision != "highest"
        torch.zeros(1, device="cuda")
        self.synchronize()

    def synchronize(self) -> None:
        torch.cuda.synchronize()  # Every stream of the device.

    def recorded(self, batch: Callable[[], Any]) -> Callable[[], Any]:
        if not self._graphs:
            return batch
        if not self._has_values:  # A label that is garbage would trip an assertion.
            self.upload()
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.synchronize()
        with torch.cuda.stream(stream):
            batch()  # Compiling and loading cannot be captured.
        self.synchronize()
        with torch.cuda.graph(graph, stream=stream):
            results = batch()
        graph.replay()  # The first replay also uploads the graph.
        return lambda: graph.replay() or results

    def profiled(self) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.profiler.profile()

    def peaks(self, dtype: torch.dtype) -> Peaks:
        """Of a large copy, counting both directions, and of PyTorch's own product in `dtype`."""
        source = torch.randint(256, (512 << 20,), dtype=torch.uint8, device="cuda")
        target, square = torch.empty_like(source), torch.randn(4096, 4096, device="cuda").to(dtype)
        bandwidth = 2 * source.nbytes / self._seconds(lambda: target.copy_(source))
        return Peaks(2 * 4096**3 / self._seconds(lambda: square @ square), [bandwidth] * len(WORKING_SETS))

    def _hold_back(self) -> None:
        torch.cuda._sleep(HOLD_BACK)

    def _seconds(self, call: Callable[[], Any]) -> float:
        times = []
        for _ in range(5):
            self.synchronize()
            started = time.perf_counter()
            for _ in range(20):
                call()
            self.synchronize()
            times.append((time.perf_counter() - started) / 20)
        return min(times)
