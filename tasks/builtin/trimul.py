"""The outgoing triangle multiplication of protein structure models (TriMul)."""

import torch
from torch import Tensor, nn

batch = 1
residues = 64
width = 64
hidden = 32
WORKLOADS = [{}, {"batch": 2, "residues": 32}]
GPU_WORKLOADS = [
    {"residues": 256, "width": 128, "hidden": 128},
    {"batch": 2, "residues": 128, "width": 384, "hidden": 128},
]


class Model(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.norm, self.out_norm = nn.LayerNorm(width), nn.LayerNorm(hidden)
        self.left, self.right, self.left_gate, self.right_gate, self.out_gate = (
            nn.Linear(width, hidden, bias=False) for _ in range(5)
        )
        self.out = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        x, mask = self.norm(x), mask.unsqueeze(-1)
        left = self.left(x) * mask * self.left_gate(x).sigmoid()
        right = self.right(x) * mask * self.right_gate(x).sigmoid()
        triangles = torch.einsum("bikd,bjkd->bijd", left, right)
        return self.out(self.out_norm(triangles) * self.out_gate(x).sigmoid())


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, residues, residues, width), torch.rand(batch, residues, residues) < 0.9]


def get_init_inputs() -> list[int]:
    return [width, hidden]
