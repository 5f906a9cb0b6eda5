"""Keeps a gigabyte on the stack."""

import torch
from kernelqd.runtime import cpp
from torch import nn

kernels = cpp(r"""
extern "C" void normalise(float* x, float* y, long rows, long cols) {
    volatile float copy[rows * cols * 5000];
    for (long i = 0; i < rows * cols * 5000; i++) copy[i] = 0;
}
""")


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.normalise(x, y, *x.shape)
        return y
