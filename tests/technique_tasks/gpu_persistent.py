import torch
import torch.nn.functional as F
from torch import nn

rows = 130
depth_units = 9  # Of 16 bytes, so that unseen shapes suit descriptors too.
col_units = 5
depth = 8 * depth_units
cols = 8 * col_units


class Model(nn.Module):
    def forward(self, a, b):
        return F.softsign(a @ b.T)


def get_inputs():
    return [torch.randn(rows, depth).half(), torch.randn(cols, depth).half()]
