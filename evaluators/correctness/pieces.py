"""Running a reference on a few rows at a time, where its rows do not depend on one another."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ...tasks.draws import is_dense, widened
from ...tasks.task import TaskError
from .chunks import in_chunks, same_bits

Results = dict[str, Any]  # By name.


@dataclass(frozen=True)
class Piece:
    inputs: list[Any]
    dim: int = 0
    rows: range = range(0)
    total_rows: int = 0  # Zero for a piece that is the whole.

    def of(self, result: Any) -> Any:
        """Its part of a result of the whole."""
        return result.narrow(self.dim, self.rows.start, len(self.rows)) if self.total_rows else result

    def whole_shape(self, part: Tensor) -> list[int]:
        return [self.total_rows if self.total_rows and i == self.dim else size for i, size in enumerate(part.shape)]


@dataclass(frozen=True)
class Split:
    """The inputs at `positions`, and all results, are cut along `dim`. The default cuts nothing."""

    dim: int = 0
    positions: tuple[int, ...] = ()  # Among the flattened inputs.
    count: int = 1

    def pieces(self, inputs: list[Any]) -> Iterator[Piece]:
        if not self.positions:
            yield Piece(inputs)
            return
        total = self._total_rows(inputs)
        step = math.ceil(total / self.count)
        for start in range(0, total, step):
            yield self.piece(inputs, range(start, min(total, start + step)))

    def piece(self, inputs: list[Any], rows: range) -> Piece:
        leaves, structure = tree_flatten(inputs)
        for i in self.positions:
            leaves[i] = leaves[i].narrow(self.dim, rows.start, len(rows))
        return Piece(tree_unflatten(leaves, structure), self.dim, rows, self._total_rows(inputs))

    def _total_rows(self, inputs: list[Any]) -> int:
        return tree_leaves(inputs)[self.positions[0]].shape[self.dim]


def find_split(
    run: Callable[[list[Any]], Results], inputs: list[Any], count: int, may_try: Callable[[Split, list[Any]], bool]
) -> Split:
    """Into `count` pieces, or as near as can be, along the first or second dimension.

    A split holds if `run` gives on its pieces what it gives on the whole. It is first tried on single rows, where any
    dependence on the others shows most.
    """
    whole = run(inputs)

    def holds(piece: Piece) -> bool:
        with contextlib.suppress(TaskError):
            part = run(piece.inputs)
            return part.keys() == whole.keys() and all(_agree(part[name], piece.of(whole[name])) for name in part)
        return False

    for split, total in sorted(_splits(inputs, whole, count), key=lambda found: -min(found[1], count)):
        if not may_try(split, inputs):
            continue
        rows = (range(row, row + 1) for row in (0, total // 2, total - 1))
        if all(holds(split.piece(inputs, row)) for row in rows) and all(map(holds, split.pieces(inputs))):
            return split
    return Split()


def _splits(inputs: list[Any], results: Results, count: int) -> Iterator[tuple[Split, int]]:
    """Those that the shapes allow, with their rows."""

    def size(value: Any, dim: int) -> int:
        return value.shape[dim] if is_dense(value) and value.ndim > dim else 0

    for dim in (0, 1):
        total, *others = {size(result, dim) for result in results.values()}
        if total > 1 and not others:
            fitting = tuple(i for i, leaf in enumerate(tree_leaves(inputs)) if size(leaf, dim) == total)
            for positions in filter(None, dict.fromkeys([fitting, *((i,) for i in fitting)])):
                yield Split(dim, positions, count), total


def _agree(part: Any, whole: Tensor) -> bool:
    """But for rounding, since PyTorch may choose another algorithm at another size."""
    if not is_dense(part) or (part.shape, part.dtype) != (whole.shape, whole.dtype):
        return False
    if not (part.is_floating_point() or part.is_complex()):
        return same_bits(part, whole)
    rounding = max(1e-4, 4 * torch.finfo(part.dtype).eps)
    for a, b in in_chunks(part, whole):
        a, b = widened(a), widened(b)
        if not torch.allclose(a, b, rounding, rounding * float(b.abs().nan_to_num(0, 0, 0).mean()), equal_nan=True):
            return False
    return True
