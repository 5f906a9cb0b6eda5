import torch
from torch import nn


def forward_fn(x, gain, slope):
    return torch.where(x > 0, x, x * slope) * gain


class Model(nn.Module):
    def __init__(self, features: int, slope: float = 0.125, start: str = "ones"):
        super().__init__()
        self.slope = slope
        self.gain = nn.Parameter(torch.ones(features) if start == "ones" else torch.randn(features))

    def forward(self, x, fn=forward_fn):
        return fn(x, self.gain, self.slope)


def get_inputs(batch: int = 2, features: int = 4):
    return [torch.randn(batch, features)]


input_names = ["x"]
