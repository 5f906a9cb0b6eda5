"""Softmax over each row."""

import torch
from torch import Tensor, nn

rows = 512
cols = 1024


class Model(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.softmax(x, dim=-1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, cols)]


def get_init_inputs() -> list[int]:
    return []
