"""The mean cross-entropy of logits against integer labels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 512
classes = 2048
WORKLOADS = [{}, {"rows": 4096, "classes": 100}]
GPU_WORKLOADS = [{"rows": 1024, "classes": 32000}, {"rows": 16384, "classes": 1000}]


class Model(nn.Module):
    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, classes), torch.randint(0, classes, (rows,))]


def get_init_inputs() -> list[int]:
    return []
