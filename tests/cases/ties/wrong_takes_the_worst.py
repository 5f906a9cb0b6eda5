"""Gives the index of the lowest score."""

from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.score = nn.Linear(width, 48)

    def forward(self, x):
        scores = self.score(x) * 1e-4 + x.sum(1, keepdim=True)
        best = scores.topk(4)
        return best.values, best.indices, scores.argmin(1)
