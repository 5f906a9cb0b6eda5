import torch
from torch import nn

rows = 4
cols = 70
WORKLOADS = [{}, {"rows": 500}]


class Model(nn.Module):
    def __init__(self, cols):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(cols))
        self.offset = nn.Parameter(torch.zeros(cols))

    def forward(self, x):
        return (x * self.gain + self.offset).clamp(-1, 1)


def get_inputs():
    return [torch.randn(rows, cols)]


def get_init_inputs():
    return [cols]
