"""A task of one's own: a gated residual, layer norm and log-softmax, at sizes that fit no vector width.

kernelqd search task=examples/gated_norm.py budget=quick
"""

import torch
from torch import Tensor, nn

tokens = 389
width = 1003


class Model(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, gate: Tensor) -> Tensor:
        return self.norm(x + x * torch.tanh(gate)).log_softmax(dim=-1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(tokens, width), torch.randn(tokens, width)]


def get_init_inputs() -> list[int]:
    return [width]
