"""The assignment step of k-means: the nearest centroid of each point."""

import torch
from torch import Tensor, nn

points = 8192
features = 32
clusters = 128
WORKLOADS = [{}, {"points": 1024, "features": 128, "clusters": 256}]
GPU_WORKLOADS = [
    {"points": 131072, "features": 64, "clusters": 256},
    {"points": 16384, "features": 256, "clusters": 1024},
]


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
