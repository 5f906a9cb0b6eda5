"""Watching PyTorch's operators from inside the candidate's process, for the faults that honest kernels have."""

import contextlib
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ...runtime.outputs import extent
from ...tasks.draws import tensors_in
from ...tasks.modes import DispatchMode
from ..protocol.tensors import GUARD_BYTES, POISON

SMALL_ELEMENTS = 1 << 18

_UNWRITTEN = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full"}
_FREE = {"_unsafe_view", "_local_scalar_dense", "scalar_tensor", "lift_fresh", "lift_fresh_copy"}


def does_work(operator: Any) -> bool:
    """Whether it reads or writes a tensor's elements."""
    return not operator.is_view and operator.overloadpacket.__name__ not in _UNWRITTEN | _FREE


class OperatorLog(DispatchMode):
    """Lists the operators that compute or copy."""

    def __init__(self) -> None:
        super().__init__()
        self.operators: list[str] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if does_work(func) and (name := func.overloadpacket.__name__) not in _FILLED:
            self.operators.append(name)
        return func(*args, **(kwargs or {}))


class MemoryGuard(DispatchMode):
    """Poisons new tensors, so that unwritten elements show, and guards their ends."""

    def __init__(self) -> None:
        super().__init__()
        self._guarded: list[tuple[Tensor, torch.Size]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name not in _UNWRITTEN | _FILLED | {"clone"} or "out" in (kwargs or {}):
            return result
        if type(result) is not Tensor or result.layout != torch.strided or result.is_meta or not result.numel():
            return result
        size = extent(result.shape, result.stride()) * result.element_size()
        memory = result.new_full((size + 2 * GUARD_BYTES,), POISON, dtype=torch.uint8)
        self._guarded.append((memory, result.shape))
        inner = memory.untyped_storage()[GUARD_BYTES : GUARD_BYTES + size]
        guarded = result.new_empty(0).set_(inner, 0, result.shape, result.stride())
        return guarded if name in _UNWRITTEN else guarded.copy_(result)

    def overrun(self) -> str:
        """Where a write outside a tensor landed, if one did."""
        for memory, shape in self._guarded:
            for side, guard in (("before the start", memory[:GUARD_BYTES]), ("past the end", memory[-GUARD_BYTES:])):
                if guard.min() != POISON:
                    return f"{side} of a tensor of shape {tuple(shape)}"
        return ""


class SkipLargeOperators(DispatchMode):
    """For a dry run: an operator that takes or gives a large tensor only allocates, which touches no memory."""

    has_skipped = False

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if not does_work(func):
            return func(*args, **kwargs)
        with contextlib.suppress(RuntimeError):  # The shapes of its results depend on values.
            meta_args, meta_kwargs = tree_map_only(Tensor, lambda x: _like(x, "meta"), (args, kwargs))
            shapes = func(*meta_args, **meta_kwargs | ({"device": "meta"} if "device" in kwargs else {}))
            if any(tensor.numel() > SMALL_ELEMENTS for tensor in tensors_in([args, shapes])):
                self.has_skipped = True
                if func._schema.is_mutable:
                    return kwargs.get("out", args[0])
                return tree_map_only(Tensor, lambda x: _like(x, "cpu"), shapes)
        return func(*args, **kwargs)


def _like(tensor: Tensor, device: str) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
