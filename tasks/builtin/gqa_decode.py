"""One step of decoding with grouped-query attention: several query heads share each cached head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

batch = 2
cached_heads = 4
group = 4
tokens = 512
head_size = 128
WORKLOADS = [{}, {"batch": 1, "tokens": 2048}]
GPU_WORKLOADS = [{"batch": 8, "cached_heads": 8, "tokens": 2048}, {"batch": 1, "cached_heads": 8, "tokens": 16384}]


class Model(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(query, key, value, enable_gqa=True)


def get_inputs() -> list[Tensor]:
    query = torch.randn(batch, cached_heads * group, 1, head_size)
    return [query, *(torch.randn(batch, cached_heads, tokens, head_size) for _ in range(2))]


def get_init_inputs() -> list[int]:
    return []
