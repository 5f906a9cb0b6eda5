import torch
from torch import nn

rows = 3
depth = 656
cols = 40


class Model(nn.Module):
    def __init__(self, depth, cols):
        super().__init__()
        self.weight = nn.Parameter((torch.randn(cols, depth) * depth**-0.5).half())

    def forward(self, x):
        return (x @ self.weight.T).abs()


def get_inputs():
    return [torch.randn(rows, depth).half()]


def get_init_inputs():
    return [depth, cols]
