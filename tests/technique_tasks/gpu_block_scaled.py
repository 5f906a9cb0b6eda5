import torch
from torch import nn

rows = 130
steps = 2
cols = 40


class Model(nn.Module):
    def forward(self, a, a_scales, b, b_scales):
        a = a.float() * torch.exp2(a_scales.float() - 127).repeat_interleave(32, 1)
        b = b.float() * torch.exp2(b_scales.float() - 127).repeat_interleave(32, 1)
        return (a @ b.T).bfloat16()


def get_inputs():
    return [
        x
        for n in (rows, cols)
        for x in (
            torch.randn(n, steps * 128).to(torch.float8_e4m3fn),
            torch.randint(124, 130, (n, steps * 4), dtype=torch.uint8),
        )
    ]
