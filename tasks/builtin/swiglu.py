"""The SwiGLU activation: SiLU of a gate, times a value."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 512
cols = 1024
WORKLOADS = [{}, {"rows": 8, "cols": 4096}]
GPU_WORKLOADS = [{"rows": 2048, "cols": 8192}, {"rows": 8, "cols": 8192}]


class Model(nn.Module):
    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, cols), torch.randn(rows, cols)]


def get_init_inputs() -> list[int]:
    return []
