import torch
import torch.nn.functional as F
from torch import nn

batch = 2
queries = 3
tokens = 600
size = 16


class Model(nn.Module):
    def forward(self, q, k, v, bias):
        return F.scaled_dot_product_attention(q, k, v, bias, scale=1.0)


def get_inputs():
    return [
        torch.randn(batch, *shape).half() for shape in [(queries, size), (tokens, size), (tokens, size), (1, tokens)]
    ]
