"""One step of decoding with latent attention: all heads share one cache, whose first part is also the values."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

batch = 4
heads = 16
tokens = 256
latent = 512
rotary = 64
WORKLOADS = [{}, {"batch": 2, "tokens": 1024}]
GPU_WORKLOADS = [{"batch": 16, "heads": 128, "tokens": 1024}, {"batch": 2, "heads": 128, "tokens": 8192}]


class Model(nn.Module):
    def __init__(self, latent: int) -> None:
        super().__init__()
        self.latent = latent

    def forward(self, query: Tensor, cache: Tensor) -> Tensor:
        """The heads take the place of the queries, so that the cache is read once."""
        key = cache.unsqueeze(1)
        return F.scaled_dot_product_attention(query.unsqueeze(1), key, key[..., : self.latent]).squeeze(1)


def get_inputs() -> list[Tensor]:
    return [torch.randn(batch, heads, latent + rotary), torch.randn(batch, tokens, latent + rotary)]


def get_init_inputs() -> list[int]:
    return [latent]
