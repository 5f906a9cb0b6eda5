"""Going over large tensors a part at a time, so that temporaries stay small."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

CPU_ELEMENTS, GPU_ELEMENTS = 1 << 18, 1 << 25  # The CPU's stay in its caches.

_libc = ctypes.CDLL(None)


def in_chunks(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Views of the same elements of tensors that have one shape."""
    first = tensors[0]
    for index in _indices(first.shape, CPU_ELEMENTS if first.is_cpu else GPU_ELEMENTS) if first.numel() else ():
        yield [tensor[index] for tensor in tensors]


def same_bits(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    a, b = a.contiguous(), b.contiguous()
    if a.is_cpu and b.is_cpu:  # Several times as fast as torch.equal.
        return not _libc.memcmp(ctypes.c_void_p(a.data_ptr()), ctypes.c_void_p(b.data_ptr()), ctypes.c_size_t(a.nbytes))
    return all(torch.equal(*pair) for pair in in_chunks(*(_as_bytes(x) for x in (a, b))))


def _as_bytes(contiguous: Tensor) -> Tensor:
    return contiguous.as_strided((contiguous.numel(),), (1,)).view(torch.uint8)


def _indices(shape: Sequence[int], most: int) -> Iterator[tuple[Any, ...]]:
    if math.prod(shape) <= most:
        yield (...,)
    elif step := most // math.prod(shape[1:]):
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
    else:
        yield from ((i, *rest) for i in range(shape[0]) for rest in _indices(shape[1:], most))
