"""The Walsh-Hadamard transform of each row of 1,024, by butterflies."""

import torch
from torch import Tensor, nn

rows = 256
WORKLOADS = [{}, {"rows": 8}]
GPU_WORKLOADS = [{"rows": 16384}, {"rows": 64}]


class Model(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        for stage in range(10):
            a, b = x.view(len(x), -1, 2, 1 << stage).unbind(2)
            x = torch.stack((a + b, a - b), dim=2)
        return x.flatten(1) / 32


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, 1024)]


def get_init_inputs() -> list[int]:
    return []
