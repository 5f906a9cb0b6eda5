"""A linear layer, then SiLU."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 256
in_features = 512
out_features = 1024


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
