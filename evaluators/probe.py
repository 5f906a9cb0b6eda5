"""Watching a call from inside the candidate's process, for the faults that honest kernels have."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from .tensors import GUARD_BYTES, POISON, extent

_UNWRITTEN = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"}
_FREE = {"_unsafe_view", "_local_scalar_dense", "scalar_tensor", "lift_fresh", "lift_fresh_copy"}


class Interceptor(TorchDispatchMode):
    """Sees every PyTorch operator."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it means importing it, which takes seconds.


class Probe(Interceptor):
    """Poisons new memory, so that unwritten elements show; guards its ends; and lists the operators that work."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[str] = []
        self._guarded: list[tuple[Tensor, torch.Size]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name not in _UNWRITTEN | _FILLED | _FREE and not func.is_view:
            self.operators.append(name)
        if name not in _UNWRITTEN | _FILLED | {"clone"} or "out" in (kwargs or {}):
            return result
        if type(result) is not Tensor or result.layout != torch.strided or result.is_meta or not result.numel():
            return result
        size = extent(result.shape, result.stride()) * result.element_size()
        memory = torch.full((size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8, device=result.device)
        self._guarded.append((memory, result.shape))
        inner = memory.untyped_storage()[GUARD_BYTES : GUARD_BYTES + size]
        guarded = result.new_empty(0).set_(inner, 0, result.shape, result.stride())
        return guarded if name in _UNWRITTEN else guarded.copy_(result)

    def overrun(self) -> str | None:
        """Where a write outside a tensor landed, if one did."""
        for memory, shape in self._guarded:
            for side, guard in (("before the start", memory[:GUARD_BYTES]), ("past the end", memory[-GUARD_BYTES:])):
                if guard.min() != POISON:
                    return f"{side} of a tensor of shape {tuple(shape)}"
        return None
