import torch
from torch import nn

rows = 100
cols = 300
groups = 40


class Model(nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.groups = groups

    def forward(self, x, group):
        return x.new_zeros(self.groups, x.shape[1]).index_add(0, group, x * x)


def get_inputs():
    return [torch.randn(rows, cols), torch.randint(0, groups, (rows,))]


def get_init_inputs():
    return [groups]
