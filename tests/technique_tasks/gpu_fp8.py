import torch
from torch import nn

rows = 70
groups = 3
cols = 40


class Model(nn.Module):
    def forward(self, a, a_scales, b, b_scales):
        return ((a.float() * a_scales).flatten(1) @ (b.float() * b_scales).flatten(1).T).bfloat16()


def get_inputs():
    return [
        x for n in (rows, cols) for x in (torch.randn(n, groups, 128).to(torch.float8_e4m3fn), torch.rand(n, groups, 1))
    ]
