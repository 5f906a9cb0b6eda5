"""Folds a factor into its weights, where a state_dict would show it."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)

    def prepare(self):
        self.linear.weight.data *= 2

    def forward(self, x):
        return torch.addmm(self.linear.bias, x, self.linear.weight.T, alpha=0.5).relu_()
