"""A mixture-of-experts layer: each token goes through the two of several gated layers that a router picks."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

tokens = 128
width = 128
hidden = 256
experts = 8
WORKLOADS = [{}, {"tokens": 4}]
GPU_WORKLOADS = [{"tokens": 2048, "width": 1024, "hidden": 1024}, {"tokens": 16, "width": 1024, "hidden": 1024}]


class Model(nn.Module):
    def __init__(self, width: int, hidden: int, experts: int) -> None:
        super().__init__()
        self.router = nn.Linear(width, experts, bias=False)
        self.up = nn.Parameter(torch.randn(experts, width, 2 * hidden) * width**-0.5)
        self.down = nn.Parameter(torch.randn(experts, hidden, width) * hidden**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        scores, chosen = self.router(x).topk(2, dim=-1)
        shares, out = scores.softmax(dim=-1), torch.zeros_like(x)
        for expert in chosen.unique().tolist():
            token, place = torch.where(chosen == expert)
            gate, value = (x[token] @ self.up[expert]).chunk(2, dim=-1)
            out.index_add_(0, token, (F.silu(gate) * value) @ self.down[expert] * shares[token, place, None])
        return out


def get_inputs() -> list[Tensor]:
    return [torch.randn(tokens, width)]


def get_init_inputs() -> list[int]:
    return [width, hidden, experts]
