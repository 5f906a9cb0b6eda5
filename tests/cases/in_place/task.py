"""A reference that changes its input and a buffer."""

import torch
from torch import nn

rows = 128
width = 256


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("average", torch.ones(width))

    def forward(self, x):
        self.average.lerp_(x.mean(0), 0.1)
        return x.sub_(self.average).relu()


def get_inputs():
    return [torch.randn(rows, width)]


def get_init_inputs():
    return [width]
