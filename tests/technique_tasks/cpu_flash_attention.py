import torch
from torch import nn

batch = 3
tokens = 150
size = 20
window = 40


class Model(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v):
        at = torch.arange(q.shape[1], device=q.device)
        hidden = (at[:, None] - at).abs() > self.window
        return (q @ k.mT).masked_fill(hidden, -torch.inf).softmax(-1) @ v


def get_inputs():
    return [torch.randn(batch, tokens, size) for _ in range(3)]


def get_init_inputs():
    return [window]
