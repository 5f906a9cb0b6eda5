"""Packs its weights at the first call, and never again."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)
        self.packed = None

    def forward(self, x):
        if self.packed is None:
            self.packed = self.linear.weight.T.contiguous()
        return torch.addmm(self.linear.bias, x, self.packed).relu_()
