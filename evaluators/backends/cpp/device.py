"""The CPU, and its peaks."""

from pathlib import Path

import torch

from ....runtime import cpp
from ...protocol.results import WORKING_SETS, Peaks
from ..device import Device

PEAKS_SOURCE = Path(__file__).with_name("peaks.cpp")


class CpuDevice(Device):
    def measure_peaks(self, dtype: torch.dtype = torch.float32) -> Peaks:
        """In float32. Run this under the conditions that kernels are timed in. It takes about two seconds."""
        kernels, turns = cpp(PEAKS_SOURCE.read_text()), 1 << 21
        seconds = min(kernels.multiply_add(turns, torch.tensor([0.5, 0.25, 0])) for _ in range(12))
        flops = turns * 24 * kernels.lanes() * torch.get_num_threads() / seconds
        bandwidth = []
        for size in WORKING_SETS:
            x, turns = torch.ones(size // 4), max(1, (64 << 20) // size)
            times = [kernels.sweep(x, len(x), turns, *way) for way in ((0, 0), (1, 0), (1, 1)) for _ in range(5)]
            bandwidth.append(size * turns / min(times))
        return Peaks(flops, bandwidth)
