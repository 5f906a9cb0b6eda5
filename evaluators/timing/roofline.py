"""The least time that this machine could take over a task."""

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch

from ...runtime import compiler, cpp
from ..results import Limit

SOURCE = Path(__file__).with_name("peaks.cpp")
WORKING_SETS = [1 << power for power in range(16, 29, 2)]  # 64 KiB to 256 MiB
CACHED = 1.5  # Times memory's bandwidth, above which data must be coming from a cache.
CALL_SECONDS = 5e-6  # About what calling a module and allocating a result take.


@dataclass(frozen=True)
class Peaks:
    flops: float  # Float32 operations a second.
    bandwidth: list[float]  # Bytes a second at each of WORKING_SETS, since warm caches are faster than memory.

    def memory_seconds(self, size: int) -> float:
        return size / float(np.interp(np.log2(max(size, 1)), np.log2(WORKING_SETS), self.bandwidth))

    def bound(self, size: int, flops: int) -> tuple[float, str]:
        """The least seconds for a call that moves `size` bytes and does `flops`, and what sets them."""
        return max((self.memory_seconds(size), "memory"), (flops / self.flops, "arithmetic"))

    def limit(self, size: int, flops: int) -> Limit:
        seconds, limit = self.bound(size, flops)
        if seconds < CALL_SECONDS:
            return "overhead"
        if limit == "arithmetic":
            return limit
        return "cache" if size / seconds > CACHED * self.bandwidth[-1] else "memory"

    def bottleneck(self, size: int, flops: int, seconds: float, own_share: float) -> str:
        """What most likely limits a kernel that takes `seconds`."""
        least, limit = self.bound(size, flops)
        if least > 0.6 * seconds:
            return "memory bandwidth" if limit == "memory" else "arithmetic peak"
        if seconds < 4 * CALL_SECONDS:
            return "call overhead"
        return "PyTorch calls" if own_share < 0.5 else "instructions and latency"


def peaks_file() -> Path:
    """Peaks are measured once for each CPU, compiler and number of threads."""
    key = compiler.Unit(SOURCE.read_text(), (("threads", str(torch.get_num_threads())),)).key
    return compiler.cache_folder() / f"peaks-{key}.json"


def read_peaks(file: Path) -> Peaks | None:
    try:
        return Peaks(**json.loads(file.read_text()))
    except (OSError, ValueError, TypeError):
        return None


def save_peaks(peaks: Peaks, file: Path) -> None:
    compiler.publish(json.dumps(asdict(peaks)).encode(), file)


def forget_peaks() -> None:
    """A burst of other work can spoil them unseen, and they would mislead every later run."""
    with contextlib.suppress(OSError):
        peaks_file().unlink()


def measure_peaks() -> Peaks:
    """Run this under the conditions that kernels are timed in. It takes about two seconds."""
    kernels, turns = cpp(SOURCE.read_text()), 1 << 21
    seconds = min(kernels.multiply_add(turns, torch.tensor([0.5, 0.25, 0])) for _ in range(12))
    flops = turns * 24 * kernels.lanes() * torch.get_num_threads() / seconds
    bandwidth = []
    for size in WORKING_SETS:
        x, turns = torch.ones(size // 4), max(1, (64 << 20) // size)
        times = [kernels.sweep(x, len(x), turns, *way) for way in ((0, 0), (1, 0), (1, 1)) for _ in range(5)]
        bandwidth.append(size * turns / min(times))
    return Peaks(flops, bandwidth)
