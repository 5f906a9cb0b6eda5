"""A linear layer, then SiLU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 256
in_features = 512
out_features = 1024
WORKLOADS = [{}, {"rows": 4}]
GPU_WORKLOADS = [
    {"rows": 2048, "in_features": 2048, "out_features": 2048},
    {"rows": 16, "in_features": 4096, "out_features": 4096},
]


class Model(nn.Module):
    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.linear(x))


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, in_features)]


def get_init_inputs() -> list[int]:
    return [in_features, out_features]
