"""Laying a call's tensors out in the arena, with poison before and after each."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from ...tasks.draws import is_dense, tensors_in
from ..backends.arena import Arena
from ..protocol.tensors import GUARD_BYTES, POISON, ArenaTensor, aligned, flat
from .chunks import in_chunks, same_bits


def lay_out(tree: Any) -> tuple[Any, int]:
    """`tree` with an ArenaTensor for each dense tensor, and the offset after the last guard."""
    end = aligned(GUARD_BYTES)

    def placed(tensor: Tensor) -> ArenaTensor:
        nonlocal end
        place = ArenaTensor(tensor.dtype, tuple(tensor.shape), tensor.stride(), end)
        end = aligned(end + place.nbytes + GUARD_BYTES)
        return place

    return tree_map(lambda leaf: placed(leaf) if is_dense(leaf) else leaf, tree), end


def copies_bytes(tree: Any) -> int:
    """What a GPU's worker needs of the arena to copy these results into it."""
    return sum(aligned(tensor.nbytes) for tensor in tensors_in(tree))


class ArenaInputs:
    """Making one writes `tree` from the arena's start, `copies` times over. A GPU has still to be waited for."""

    def __init__(self, arena: Arena, tree: Any, copies: int = 1) -> None:
        self.arguments, size = lay_out(tree)
        self.end = copies * size
        self.places = [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, ArenaTensor)]
        self._copies = arena.memory[: self.end].view(copies, size)
        memory = self._copies[0]
        self._written = [
            (memory[place.offset : place.offset + place.nbytes], flat(tensor).view(torch.uint8))
            for place, tensor in zip(self.places, tensors_in(tree), strict=True)
        ]
        starts = [0, *(place.offset + place.nbytes for place in self.places)]
        stops = [*(place.offset for place in self.places), size]
        self._guards = [memory[start:stop] for start, stop in zip(starts, stops, strict=True)]
        for guard in self._guards:
            guard.fill_(POISON)
        for target, source in self._written:
            target.copy_(source)
        if copies > 1:
            self._copies[1:] = memory

    def changed(self) -> set[int]:
        """Which tensors, counted from the first, are no longer as they were."""
        return {i for i, pair in enumerate(self._written) if not same_bits(*pair)}

    @property
    def has_stray_writes(self) -> bool:
        """Whether a guard was written to, or the copies have come to differ."""
        others = self._copies[1:]
        are_alike = all(torch.equal(*pair) for pair in in_chunks(others, self._copies[0].expand_as(others)))
        return not are_alike or int(torch.cat(self._guards).min()) != POISON
