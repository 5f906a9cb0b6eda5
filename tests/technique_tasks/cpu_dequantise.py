import torch
from torch import nn

rows = 2
words = 19
cols = 150


class Model(nn.Module):
    def __init__(self, words, cols):
        super().__init__()
        self.register_buffer("codes", torch.randint(0, 4, (cols, 16 * words), dtype=torch.uint8))
        self.register_buffer("levels", torch.tensor([-1.5, -0.4, 0.5, 1.4]))
        self.register_buffer("scales", torch.rand(cols, 1) + 0.5)

    def forward(self, x):
        return x @ (self.levels[self.codes.long()] * self.scales).T


def get_inputs():
    return [torch.randn(rows, 16 * words)]


def get_init_inputs():
    return [words, cols]
