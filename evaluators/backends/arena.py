"""Memory that the evaluator shares with its workers, on the device that kernels run on. Inputs arrive through it."""

import ctypes
import fcntl
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..protocol.tensors import ArenaTensor

_libc = ctypes.CDLL(None, use_errno=True)
# Conda's Python is built for an old C library, and has neither these nor os.memfd_create.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING, _F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1, 2, 1033, 2, 4


class Arena:
    def __init__(self, memory: Tensor, handle: Any) -> None:
        """`memory` is a vector of bytes. Another process maps it by `handle`."""
        self.memory, self.handle = memory, handle
        self._storage = memory.untyped_storage()

    def __len__(self) -> int:
        return self.memory.numel()

    def view(self, tensor: ArenaTensor) -> Tensor:
        """With a storage of its own, as a user's tensor has."""
        storage = self._storage[tensor.offset : tensor.offset + tensor.nbytes]
        return self.memory.new_empty(0, dtype=tensor.dtype).set_(storage, 0, tensor.shape, tensor.strides)


def create_host_arena(size: int) -> Arena:
    """Its pages cost nothing until they are touched."""
    if (descriptor := _libc.memfd_create(b"arena", _MFD_CLOEXEC | _MFD_ALLOW_SEALING)) < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    os.ftruncate(descriptor, size)
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
    arena = open_host_arena(Path(f"/proc/{os.getpid()}/fd/{descriptor}"))
    weakref.finalize(arena, os.close, descriptor)
    return arena


def open_host_arena(file: Path) -> Arena:
    with file.open("r+b") as opened:
        memory = mmap.mmap(opened.fileno(), 0)
    return Arena(torch.frombuffer(memory, dtype=torch.uint8), file)
