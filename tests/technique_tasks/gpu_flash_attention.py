import torch
import torch.nn.functional as F
from torch import nn

batch = 2
tokens = 150
size = 24
window = 40


class Model(nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window

    def forward(self, q, k, v):
        at = torch.arange(q.shape[1], device=q.device)
        hidden = (at[:, None] - at).abs() > self.window
        return F.scaled_dot_product_attention(q, k, v, ~hidden)


def get_inputs():
    return [torch.randn(batch, tokens, size).half() for _ in range(3)]


def get_init_inputs():
    return [window]
