import torch
from torch import nn

rows = 5
cols = 1100
count = 2500


class Model(nn.Module):
    def forward(self, a, b):
        return a.square().sum(1), b.abs() * b


def get_inputs():
    return [torch.randn(rows, cols), torch.randn(count)]
