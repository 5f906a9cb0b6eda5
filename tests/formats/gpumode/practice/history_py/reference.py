from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Settings:
    width: int
    gain: torch.Tensor


class History(torch.nn.Module):
    """The stream so far."""

    def __init__(self, width):
        super().__init__()
        self.register_buffer("rows", torch.randn(5, width))
        self.used = 2

    def forward(self, row):
        self.rows[self.used] = row
        self.used += 1
        return self.rows[: self.used]


def generate_input(width, seed):
    return Settings(width, torch.randn(width)), History(width), torch.randn(width)


def ref_kernel(data):
    settings, history, x = data
    return history(x).sum(0) * settings.gain  # Over the whole Stream.
