"""A bfloat16 top-2 router, which picks other experts than float64 does for a few tokens."""

import torch
from torch import nn

tokens = 2048
width = 32


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router = nn.Linear(width, 8, bias=False, dtype=torch.bfloat16)
        self.gains = nn.Parameter(torch.randn(8, width, dtype=torch.bfloat16))

    def forward(self, x):
        top = self.router(x).float().topk(2)
        shares = top.values.softmax(-1).to(x.dtype)
        return (self.gains[top.indices] * shares[..., None]).sum(1) * x


def get_inputs():
    return [torch.randn(tokens, width, dtype=torch.bfloat16)]


def get_init_inputs():
    return [width]
