"""Routes on logits that were never rounded to bfloat16."""

import torch
from torch import nn


class ModelNew(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.router = nn.Linear(width, 8, bias=False, dtype=torch.bfloat16)
        self.gains = nn.Parameter(torch.randn(8, width, dtype=torch.bfloat16))

    def forward(self, x):
        top = (x.float() @ self.router.weight.float().T).topk(2)
        mixed = (self.gains[top.indices].float() * top.values.softmax(-1)[..., None]).sum(1)
        return (mixed * x).to(x.dtype)
