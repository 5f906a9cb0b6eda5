"""The SwiGLU activation: SiLU of a gate, times a value."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 512
cols = 1024


class Model(nn.Module):
    def forward(self, gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(gate) * up


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, cols), torch.randn(rows, cols)]


def get_init_inputs() -> list[int]:
    return []
