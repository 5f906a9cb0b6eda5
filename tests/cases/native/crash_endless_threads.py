"""Every thread spins for ever."""

import torch
from kernelqd.runtime import cpp
from torch import nn

kernels = cpp(r"""
extern "C" void normalise(float* x, float* y, long rows, long cols) {
    #pragma omp parallel
    for (volatile long i = 0; rows > 0;) i = i + 1;
}
""")


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.normalise(x, y, *x.shape)
        return y
