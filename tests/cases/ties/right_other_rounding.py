"""Rounds otherwise, so that near ties go other ways."""

from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.score = nn.Linear(width, 48)

    def forward(self, x):
        weight = self.score.weight * 1e-4
        scores = (x.flip(1).sum(1, keepdim=True) + self.score.bias * 1e-4) + x @ weight.T
        best = scores.topk(4)
        return best.values, best.indices, scores.argmax(1)
