import torch
from torch import nn

rows = 101
depth = 150
cols = 70


class Model(nn.Module):
    def __init__(self, depth, cols):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(depth, cols) * depth**-0.5)

    def forward(self, x, gate):
        return (x @ self.weight) * gate


def get_inputs():
    return [torch.randn(rows, depth), torch.randn(rows, cols)]


def get_init_inputs():
    return [depth, cols]
