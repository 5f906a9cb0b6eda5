"""A task that synthesis cannot lower, so it takes an LLM: the nearest centroid of each point.

kernelqd search task=examples/kmeans.py llm.model=PROVIDER/MODEL
"""

import torch
from torch import Tensor, nn

points = 8192
features = 32
clusters = 128


class Model(nn.Module):
    def __init__(self, clusters: int, features: int) -> None:
        super().__init__()
        self.centroids = nn.Parameter(torch.randn(clusters, features))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cdist(x, self.centroids).argmin(dim=1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(points, features)]


def get_init_inputs() -> list[int]:
    return [clusters, features]
