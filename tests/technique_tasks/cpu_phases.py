import torch
from torch import nn

rows = 150
cols = 170


class Model(nn.Module):
    def forward(self, x):
        p = x.abs() / x.abs().sum(0)
        return p / p.sum(1, keepdim=True)


def get_inputs():
    return [torch.randn(rows, cols)]
