"""The best four of many scores that lie within rounding of each other, and the very best."""

import torch
from torch import nn

rows = 512
width = 64


class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.score = nn.Linear(width, 48)

    def forward(self, x):
        scores = self.score(x) * 1e-4 + x.sum(1, keepdim=True)
        best = scores.topk(4)
        return best.values, best.indices, scores.argmax(1)


def get_inputs():
    return [torch.randn(rows, width)]


def get_init_inputs():
    return [width]
