"""A residual addition, then RMSNorm."""

import torch
from torch import Tensor, nn

rows = 512
cols = 1024
WORKLOADS = [{}, {"rows": 8, "cols": 4096}]
GPU_WORKLOADS = [{"rows": 4096, "cols": 4096}, {"rows": 8, "cols": 4096}]


class Model(nn.Module):
    def __init__(self, cols: int) -> None:
        super().__init__()
        self.norm = nn.RMSNorm(cols, eps=1e-6)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.norm(x + residual)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, cols), torch.randn(rows, cols)]


def get_init_inputs() -> list[int]:
    return [cols]
