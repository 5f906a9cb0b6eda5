"""The same function."""

from torch import nn


class ModelNew(nn.Module):
    def forward(self, x):
        return (x.clamp(max=3).exp() + 1).tanh().sqrt()
