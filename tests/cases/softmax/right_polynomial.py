"""A polynomial exponential, good to a few ulp."""

from kernelqd.runtime import cpp
from torch import nn

kernels = cpp(r"""
#include "simd.h"
using namespace simd;
extern "C" void exponential(float* x, long n) {
    each(n, [&](auto j) { store(x, j, exp(load(x, j))); });
}
""")


class ModelNew(nn.Module):
    def forward(self, x):
        e = (x - x.amax(1, keepdim=True)).contiguous()
        kernels.exponential(e, e.numel())
        return e / e.sum(1, keepdim=True)
