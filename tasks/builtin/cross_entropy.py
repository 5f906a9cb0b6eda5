"""The mean cross-entropy of logits against integer labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 512
classes = 2048


class Model(nn.Module):
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, classes), torch.randint(0, classes, (rows,))]


def get_init_inputs() -> list[int]:
    return []
