"""How tensors cross between processes: into a child through shared memory, out of it by address."""

import ctypes
import mmap
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..tasks.draws import is_dense

ALIGNMENT = 512  # As a GPU's allocator aligns.
GUARD_BYTES = 1024
POISON = 0xFF  # NaN in every floating type, and -1 in the integers.

_libc = ctypes.CDLL(None)


def extent(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    """The elements from a tensor's first to its last, gaps included."""
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def flat(tensor: Tensor) -> Tensor:
    """The memory that a tensor spans, as a vector."""
    return tensor.as_strided((extent(tensor.shape, tensor.stride()),), (1,))


def same_bits(a: Tensor, b: Tensor) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    a, b = a.contiguous(), b.contiguous()
    return not _libc.memcmp(ctypes.c_void_p(a.data_ptr()), ctypes.c_void_p(b.data_ptr()), ctypes.c_size_t(a.nbytes))


@dataclass(frozen=True)
class Slot:
    """A tensor's place in the memory that the evaluator shares with a child."""

    offset: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def size(self) -> int:
        return extent(self.shape, self.strides) * self.dtype.itemsize

    def view(self, arena: mmap.mmap) -> Tensor:
        if not self.size:
            return torch.empty(self.shape, dtype=self.dtype)
        count = extent(self.shape, self.strides)
        memory = torch.frombuffer(arena, dtype=self.dtype, count=count, offset=self.offset)
        return memory.as_strided(self.shape, self.strides)

    def moved(self, by: int) -> Self:
        return replace(self, offset=self.offset + by)


class Writer:
    """Lays tensors out in an arena, from its start, with poison before and after each. With no arena it only plans."""

    def __init__(self, arena: mmap.mmap | None) -> None:
        self._arena = arena
        self._guards: list[tuple[int, int]] = []
        self._written: list[tuple[Slot, Tensor]] = []
        self._end = 0
        self._guard()

    def put(self, tensor: Tensor) -> Slot:
        slot = Slot(self._end, tensor.dtype, tuple(tensor.shape), tensor.stride())
        if self._arena is not None:
            flat(slot.view(self._arena)).copy_(flat(tensor))
            self._written.append((slot, tensor))
        self._end += slot.size
        self._guard()
        return slot

    def put_all(self, tree: Any) -> Any:
        """`tree` with a Slot for each dense tensor."""
        return tree_map(lambda leaf: self.put(leaf) if is_dense(leaf) else leaf, tree)

    def changed(self) -> list[int]:
        """Which tensors, counted as they were put, are no longer as they were."""
        assert self._arena is not None
        arena = self._arena
        return [i for i, (slot, was) in enumerate(self._written) if not same_bits(flat(slot.view(arena)), flat(was))]

    @property
    def guards_are_intact(self) -> bool:
        arena = self._arena or b""
        return all(arena[start:end] == bytes([POISON]) * (end - start) for start, end in self._guards)

    def _guard(self) -> None:
        start, self._end = self._end, -(-(self._end + GUARD_BYTES) // ALIGNMENT) * ALIGNMENT
        if self._arena is not None:
            self._arena[start : self._end] = bytes([POISON]) * (self._end - start)
            self._guards.append((start, self._end))


def describe(value: Any, device: str) -> Any:
    """A result as JSON, with each tensor as its address and layout. Raises TypeError for anything lazy or odd."""
    if type(value) in (Tensor, torch.nn.Parameter):
        if value.layout != torch.strided or value.device.type != device or value.is_conj() or value.is_neg():
            raise TypeError(f"a tensor that is not plain dense memory on the {'CPU' if device == 'cpu' else 'GPU'}")
        return {"tensor": [value.data_ptr(), str(value.dtype)[6:], value.shape, value.stride()]}
    if value is None or type(value) in (bool, int, float):
        return {"value": value}
    if isinstance(value, tuple | list):
        return {"list": [describe(item, device) for item in value]}
    if isinstance(value, dict):
        return {"dict": {str(key): describe(item, device) for key, item in value.items()}}
    raise TypeError(f"a {type(value).__name__}, which is not a plain tensor or number")


def named_leaves(value: Any, name: str) -> dict[str, Any]:
    """What a result holds, by names such as output[0]['scores']."""
    if isinstance(value, tuple | list):
        parts = {f"{name}[{i}]": item for i, item in enumerate(value)}
    elif isinstance(value, dict):
        parts = {f"{name}[{str(key)!r}]": item for key, item in value.items()}
    else:
        return {name: value}
    return {path: leaf for part, item in parts.items() for path, leaf in named_leaves(item, part).items()}
