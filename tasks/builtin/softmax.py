"""Softmax over each row."""

import torch
from torch import Tensor, nn

rows = 512
cols = 1024
WORKLOADS = [{}, {"rows": 4096, "cols": 128}]
GPU_WORKLOADS = [{"rows": 4096, "cols": 4096}, {"rows": 32768, "cols": 128}]


class Model(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.softmax(x, dim=-1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, cols)]


def get_init_inputs() -> list[int]:
    return []
