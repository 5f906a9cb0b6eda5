"""All that a kernel file may import. Each export carries a copy, so this imports nothing else of kernelqd."""

from .cuda_library import cuda
from .library import cpp

__all__ = ["cpp", "cuda"]
