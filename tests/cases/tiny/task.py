"""An operator of a few microseconds."""

import torch
from torch import nn

size = 256


class Model(nn.Module):
    def forward(self, x):
        return torch.tanh(torch.exp(x.clamp(max=3)) + 1).sqrt()


def get_inputs():
    return [torch.randn(size)]


def get_init_inputs():
    return []
