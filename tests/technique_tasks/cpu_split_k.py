import torch
from torch import nn

rows = 3
depth = 2500
cols = 23


class Model(nn.Module):
    def __init__(self, depth, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(cols, depth) * depth**-0.5)

    def forward(self, x):
        return x.abs() @ self.weight.T


def get_inputs():
    return [torch.randn(rows, depth)]


def get_init_inputs():
    return [depth, cols]
