"""Leaves the buffer as it was."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.register_buffer("average", torch.ones(width))

    def forward(self, x):
        return x.sub_(self.average.lerp(x.mean(0), 0.1)).relu()
