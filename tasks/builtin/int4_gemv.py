"""A few activations times 4-bit weights, two to a byte, with a scale for each 128."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 1
in_features = 1024
out_features = 1024
WORKLOADS = [{}, {"rows": 4}]
GPU_WORKLOADS = [{"in_features": 4096, "out_features": 4096}, {"rows": 4, "in_features": 4096, "out_features": 4096}]


class Model(nn.Module):
    codes: Tensor
    scales: Tensor

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        groups = in_features // 128
        self.register_buffer("codes", torch.randint(0, 256, (out_features, groups, 64), dtype=torch.uint8))
        self.register_buffer("scales", torch.rand(out_features, groups, 1) / 50)

    def forward(self, x: Tensor) -> Tensor:
        levels = torch.cat((self.codes & 15, self.codes >> 4), dim=-1).to(x.dtype)
        return F.linear(x, ((levels - 8) * self.scales).flatten(1))


def get_inputs() -> list[Tensor]:
    return [torch.randn(rows, in_features)]


def get_init_inputs() -> list[int]:
    return [in_features, out_features]
