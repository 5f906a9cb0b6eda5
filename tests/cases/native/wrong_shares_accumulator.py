"""A race: all threads add to one sum."""

import torch
from kernelqd.runtime import cpp
from torch import nn

kernels = cpp(r"""
#include <sched.h>
extern "C" void normalise(float* x, float* y, long rows, long cols) {
    volatile float sum;
    #pragma omp parallel for num_threads(2)
    for (long i = 0; i < rows; i++) {
        sum = 0;
        for (long j = 0; j < cols; j++) sum = sum + x[i * cols + j] * x[i * cols + j];
        sched_yield();  // So that it shows on a single core too.
        float scale = 1 / __builtin_sqrtf(sum / cols + 1e-6f);
        for (long j = 0; j < cols; j++) y[i * cols + j] = x[i * cols + j] * scale;
    }
}
""")


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        kernels.normalise(x, y, *x.shape)
        return y
