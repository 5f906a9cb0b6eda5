"""A dict of tensors and numbers, from a mask, a positive input and a cast."""

import torch
from torch import nn

rows = 64
cols = 200


class Model(nn.Module):
    def forward(self, x, p, mask):
        logs = (x.float() * p.log()).masked_fill(mask == 0, 0)
        return {"logs": logs, "stats": (logs.mean(), (logs > 0).sum(1)), "width": x.shape[1]}


def get_inputs():
    return [torch.randn(rows, cols), torch.rand(rows, cols) + 0.01, torch.ones(rows, cols).tril()]


def get_init_inputs():
    return []
