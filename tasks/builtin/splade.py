"""A SPLADE head: each vocabulary entry's strongest activation over a text's tokens."""

import torch
from torch import Tensor, nn

batch = 4
tokens = 96
width = 256
vocabulary = 2000
WORKLOADS = [{}, {"batch": 1, "tokens": 16}]
GPU_WORKLOADS = [
    {"batch": 8, "tokens": 128, "width": 768, "vocabulary": 30522},
    {"batch": 1, "tokens": 32, "width": 768, "vocabulary": 30522},
]


class Model(nn.Module):
    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.decoder = nn.Linear(width, vocabulary)

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        return (self.decoder(hidden).relu().log1p() * mask.unsqueeze(-1)).amax(dim=1)


def get_inputs() -> list[Tensor]:
    lengths = torch.randint(tokens // 2, tokens + 1, (batch, 1))
    return [torch.randn(batch, tokens, width), torch.arange(tokens) < lengths]


def get_init_inputs() -> list[int]:
    return [width, vocabulary]
