"""Rows scaled to a mean square of one, for the faults of C++."""

import torch
from torch import nn

rows = 96
cols = 512


class Model(nn.Module):
    def forward(self, x):
        return x * torch.rsqrt((x * x).mean(1, keepdim=True) + 1e-6)


def get_inputs():
    return [torch.randn(rows, cols)]


def get_init_inputs():
    return []
