import torch
import torch.nn.functional as F
from torch import nn

rows = 130
depth = 72
cols = 40


class Model(nn.Module):
    def forward(self, a, b):
        return F.softsign(a @ b.T)


def get_inputs():
    return [torch.randn(rows, depth).half(), torch.randn(cols, depth).half()]
