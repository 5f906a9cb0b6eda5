"""Inputs for timed batches: never the same twice."""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

from ...tasks.draws import Draws
from ..correctness.trials import secret_seed
from ..tensors import Slot, Writer, flat

CPU_STEP, GPU_STEP = 64, 256  # Bytes: whole cache lines.


class Feed(Protocol):
    """The arguments of `calls` calls. Their places in memory stay; `refresh` gives them new values."""

    calls: int

    def refresh(self) -> None: ...

    def write(self, writer: Writer) -> object: ...

    def places(self) -> list[list[Any]]:
        """Each call's arguments, with a Slot for each tensor."""
        ...

    def inputs(self, call: int) -> list[Any]: ...


class SlidingFeed:
    """Each call sees a window of one secret buffer, `step` bytes on from the last call's.

    So every element of the input is new at every call, yet the caches stay as warm as when a user repeats a
    call, and nothing has to be written between calls, however short they are.
    """

    def __init__(self, draws: Draws, calls: int, step: int) -> None:
        self._draws, self.calls, self._bytes = draws, calls, step
        self.refresh()

    def refresh(self) -> None:
        self._leaves, self._structure = tree_flatten(self._draws.draw(secret_seed()))
        self._buffers: dict[int, Tensor] = {}
        generator = torch.Generator().manual_seed(secret_seed())
        for i in self._draws.free:
            values = flat(self._leaves[i])
            picks = torch.randint(len(values), (self.calls * self._step(i),), generator=generator)
            self._buffers[i] = torch.cat([values, values[picks]])

    def write(self, writer: Writer) -> list[Any]:
        return writer.put_all([self._buffers.get(i, leaf) for i, leaf in enumerate(self._leaves)])

    def places(self) -> list[list[Any]]:
        first = self.write(Writer(None))
        for i in self._buffers:
            leaf = self._leaves[i]
            first[i] = Slot(first[i].offset, leaf.dtype, tuple(leaf.shape), leaf.stride())
        return [
            tree_unflatten(
                [each.moved(call * self._bytes) if i in self._buffers else each for i, each in enumerate(first)],
                self._structure,
            )
            for call in range(self.calls)
        ]

    def inputs(self, call: int) -> list[Any]:
        leaves = list(self._leaves)
        for i, buffer in self._buffers.items():
            leaves[i] = buffer.as_strided(leaves[i].shape, leaves[i].stride(), call * self._step(i))
        return tree_unflatten(leaves, self._structure)

    def _step(self, position: int) -> int:
        return self._bytes // self._leaves[position].element_size()


class SeparateFeed:
    """Each call has inputs of its own, so the caches are cold."""

    def __init__(self, draws: Draws, calls: int) -> None:
        self._draws, self.calls = draws, calls
        self.refresh()

    def refresh(self) -> None:
        self._inputs = [self._draws.draw(secret_seed()) for _ in range(self.calls)]

    def write(self, writer: Writer) -> list[list[Any]]:
        return writer.put_all(self._inputs)

    def places(self) -> list[list[Any]]:
        return self.write(Writer(None))

    def inputs(self, call: int) -> list[Any]:
        return self._inputs[call]
