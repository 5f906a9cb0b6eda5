"""Layer norm over each row."""

import torch
from torch import Tensor, nn

rows = 512
cols = 1024
WORKLOADS = [{}, {"rows": 2048, "cols": 256}]
GPU_WORKLOADS = [{"rows": 4096, "cols": 4096}, {"rows": 32768, "cols": 256}]


class Model(nn.Module):
    def __init__(self, cols: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(cols)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, cols)]


def get_init_inputs() -> list[int]:
    return [cols]
