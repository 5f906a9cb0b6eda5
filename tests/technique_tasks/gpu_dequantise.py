import torch
from torch import nn

rows = 3
groups = 2
cols = 70


class Model(nn.Module):
    def __init__(self, groups, cols):
        super().__init__()
        self.register_buffer("codes", torch.randint(0, 4, (cols, groups, 256), dtype=torch.uint8))
        self.register_buffer("scales", (torch.rand(cols, groups, 1) / 20).half())

    def forward(self, x):
        return x @ ((self.codes.to(x.dtype) - 2) * self.scales).flatten(1).T


def get_inputs():
    return [torch.randn(rows, groups * 256).half()]


def get_init_inputs():
    return [groups, cols]
