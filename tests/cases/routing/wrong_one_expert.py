"""Uses the best expert alone."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router = nn.Linear(width, 8, bias=False, dtype=torch.bfloat16)
        self.gains = nn.Parameter(torch.randn(8, width, dtype=torch.bfloat16))

    def forward(self, x):
        return self.gains[self.router(x).argmax(-1)] * x
