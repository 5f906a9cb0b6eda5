"""Causal self-attention, as in a prefill."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

batch = 1
heads = 8
tokens = 512
head_size = 64
WORKLOADS = [{}, {"batch": 8, "tokens": 64}]
GPU_WORKLOADS = [{"heads": 16, "tokens": 2048, "head_size": 128}, {"batch": 16, "heads": 16, "tokens": 256}]


class Model(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, heads, tokens, head_size) for _ in range(3)]


def get_init_inputs() -> list[int]:
    return []
