"""The product of two float16 matrices."""

import torch
from torch import Tensor, nn

rows = 256
depth = 256
cols = 256
WORKLOADS = [{}, {"rows": 16, "depth": 512, "cols": 512}]
GPU_WORKLOADS = [{"rows": 2048, "depth": 2048, "cols": 2048}, {"rows": 64, "depth": 4096, "cols": 4096}]


class Model(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a @ b


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, depth).half(), torch.randn(depth, cols).half()]


def get_init_inputs() -> list[int]:
    return []
