import torch
from torch import nn

rows = 130
depth_units = 9  # Of 16 bytes, so that unseen shapes suit descriptors too.
col_units = 5
depth = 8 * depth_units
cols = 8 * col_units


class Model(nn.Module):
    def __init__(self, depth, cols):
        super().__init__()
        self.weight = nn.Parameter((torch.randn(cols, depth) * depth**-0.5).half())

    def forward(self, x, gate):
        return (x @ self.weight.T) * gate


def get_inputs():
    return [torch.randn(rows, depth).half(), torch.randn(rows, cols).half()]


def get_init_inputs():
    return [depth, cols]
