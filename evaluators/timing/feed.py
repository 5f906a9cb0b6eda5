"""Inputs for timed batches: drawn on the device, and never the same twice."""

import math
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ...runtime.seeding import seeded
from ...tasks.draws import Draws, is_dense
from ..backends.arena import Arena
from ..correctness.arena_inputs import ArenaInputs, lay_out
from ..correctness.trials import secret_seed
from ..protocol.messages import Arguments
from ..protocol.tensors import ArenaTensor, flat

HOST_STEP, DEVICE_STEP = 64, 256  # Bytes: whole cache lines.


class Feed(Protocol):
    """The inputs of `calls` calls. `refresh` gives them new values."""

    calls: int
    layout: object  # Equal for feeds whose `arguments` are.

    def refresh(self) -> None: ...

    def another(self) -> "Feed":
        """With other values."""
        ...

    def write(self, arena: Arena) -> ArenaInputs: ...

    def arguments(self) -> list[Arguments]:
        """Where each call finds its inputs."""
        ...

    def inputs(self, call: int) -> list[Any]: ...


class SlidingFeed:
    """Each call sees a window of one secret buffer, a cache line on from the last call's.

    So every element of the input is new at every call, yet the caches stay as warm as when a user repeats a
    call, and nothing has to be written between calls, however short they are. To find a cache of `cache_bytes` cold
    instead, calls take turns on enough copies of the buffer to fill it twice.
    """

    def __init__(self, draws: Draws, calls: int, cache_bytes: int = 0) -> None:
        self._draws, self.calls, self._cache_bytes = draws, calls, cache_bytes
        self._step = HOST_STEP if draws.task.device == "cpu" else DEVICE_STEP
        self._buffers: dict[int, Tensor] = {}
        self.refresh()

    def refresh(self) -> None:
        self._leaves, self._structure = tree_flatten(self._draws.draw(secret_seed()))
        used = sum(leaf.nbytes for leaf in self._leaves if is_dense(leaf))
        with seeded(secret_seed(), self._draws.task.device):
            for i in self._draws.free:
                self._leaves[i] = self._first_window(i, self._leaves[i])
        self._stored = [self._buffers.get(i, leaf) for i, leaf in enumerate(self._leaves)]
        places, self._size = lay_out(self._stored)
        wanted = math.ceil(2 * self._cache_bytes / max(1, used))
        self._copies = max(1, min(self.calls, wanted, 8 * self._cache_bytes // self._size))
        self._first = [
            ArenaTensor(leaf.dtype, tuple(leaf.shape), leaf.stride(), place.offset) if i in self._buffers else place
            for i, (leaf, place) in enumerate(zip(self._leaves, places, strict=True))
        ]
        self.layout = _layout(self.calls, self._first)

    def another(self) -> Feed:
        return SlidingFeed(self._draws, self.calls, self._cache_bytes)

    def write(self, arena: Arena) -> ArenaInputs:
        return ArenaInputs(arena, self._stored, self._copies)

    def arguments(self) -> list[Arguments]:
        def of(call: int) -> Arguments:
            leaves = [
                leaf.moved(call * self._step) if i in self._buffers else leaf for i, leaf in enumerate(self._first)
            ]
            start = call % self._copies * self._size
            return tree_unflatten(
                [x.moved(start) if isinstance(x, ArenaTensor) else x for x in leaves], self._structure
            )

        return list(map(of, range(self.calls)))

    def inputs(self, call: int) -> list[Any]:
        leaves = list(self._leaves)
        for i, buffer in self._buffers.items():
            leaves[i] = buffer.as_strided(leaves[i].shape, leaves[i].stride(), call * self._step // buffer.itemsize)
        return tree_unflatten(leaves, self._structure)

    def _first_window(self, position: int, drawn: Tensor) -> Tensor:
        """The buffer holds the values that were drawn, and then random ones of them."""
        values, more = flat(drawn), self.calls * self._step // drawn.itemsize
        buffer = self._buffers.get(position)
        if buffer is None or buffer.numel() != values.numel() + more:
            buffer = self._buffers[position] = values.new_empty(values.numel() + more)
        buffer[: values.numel()] = values
        buffer[values.numel() :] = values[torch.randint(values.numel(), (more,), device=values.device)]
        return buffer.as_strided(drawn.shape, drawn.stride())


class SeparateFeed:
    """Each call has inputs of its own, so the caches are cold."""

    def __init__(self, draws: Draws, calls: int) -> None:
        self._draws, self.calls = draws, calls
        self.refresh()

    def refresh(self) -> None:
        self._inputs = []  # The old ones go first, since both might not fit.
        self._inputs = [self._draws.draw(secret_seed()) for _ in range(self.calls)]
        self._arguments = lay_out(self._inputs)[0]
        self.layout = _layout(0, self._arguments)

    def another(self) -> Feed:
        return SeparateFeed(self._draws, self.calls)

    def write(self, arena: Arena) -> ArenaInputs:
        return ArenaInputs(arena, self._inputs)

    def arguments(self) -> list[Arguments]:
        return self._arguments

    def inputs(self, call: int) -> list[Any]:
        return self._inputs[call]


def _layout(*parts: Any) -> object:
    """Shapes and Python numbers may differ from draw to draw. What cannot be compared, as a sparse tensor, does."""
    plain = ArenaTensor | torch.dtype | int | float | str | None
    return [leaf if isinstance(leaf, plain) else object() for leaf in tree_leaves(parts)]
