"""One Jacobi sweep for Poisson's equation, with a five-point stencil and a fixed boundary."""

import torch
from torch import Tensor, nn

height = 512
width = 1024
WORKLOADS = [{}, {"height": 128, "width": 128}]
GPU_WORKLOADS = [{"height": 4096, "width": 4096}, {"height": 512, "width": 512}]


class Model(nn.Module):
    def forward(self, u: Tensor, source: Tensor) -> Tensor:
        out = u.clone()
        out[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + source[1:-1, 1:-1])
        return out


def get_inputs() -> list[Tensor]:
    return [torch.randn(height, width), torch.randn(height, width)]


def get_init_inputs() -> list[int]:
    return []
