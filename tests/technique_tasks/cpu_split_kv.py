import torch
from torch import nn

batch = 3
tokens = 300
size = 40


class Model(nn.Module):
    def forward(self, query, keys, values, bias):
        return (((keys @ query[..., None]).mT + bias[:, None]).softmax(-1) @ values)[:, 0]


def get_inputs():
    return [torch.randn(batch, size), *(torch.randn(batch, tokens, size) for _ in range(2)), torch.randn(batch, tokens)]
