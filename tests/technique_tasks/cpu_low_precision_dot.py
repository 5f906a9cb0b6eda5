import torch
from torch import nn

rows = 20
depth = 150
cols = 70


class Model(nn.Module):
    def __init__(self, depth, cols):
        super().__init__()
        self.weight = nn.Parameter((torch.randn(depth, cols) * depth**-0.5).bfloat16())

    def forward(self, x, residual):
        return residual + x @ self.weight


def get_inputs():
    return [torch.randn(rows, depth).bfloat16(), torch.randn(rows, cols).bfloat16()]


def get_init_inputs():
    return [depth, cols]
