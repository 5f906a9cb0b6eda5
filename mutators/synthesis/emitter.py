"""Building a Graph's Values, with their shapes worked out."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch

from .poly import Dim, Poly, is_unit
from .sizes import Sizes
from .values import BYTES, COMPARISONS, ELEMENTS, FLOATS, LAYOUTS, LOGIC, ROUNDINGS, Code, Shape, Stride, Value, require

EXACT = 2**24  # Whole numbers below this are exact in float32.


class Emitter:
    """Makes Values, and keeps them in order. Python numbers may stand for Values in its arguments."""

    def __init__(self, sizes: Sizes) -> None:
        self.values: list[Value] = []
        self.permuted: set[Value] = set()  # Those that may lie in memory in another order than their dimensions'.
        self.sizes = sizes
        self.unit: Dim = (1,) * sizes.traces

    def add(self, value: Value) -> Value:
        self.values.append(value)
        return value

    def __call__(self, op: str, *operands: Any) -> Value:
        """A pointwise primitive, with broadcasting."""
        masks = len(operands) if op in LOGIC else 1 if op == "where" else 0
        args = tuple(self.as_mask(each) if i < masks else self.as_float(each) for i, each in enumerate(operands))
        dtype = torch.bool if op in COMPARISONS | LOGIC else torch.float32
        return self.add(Value(op, args, self.broadcast(*(each.shape for each in args)), dtype, op))

    def broadcast(self, *shapes: Shape) -> Shape:
        padded = [(self.unit,) * (max(map(len, shapes)) - len(shape)) + shape for shape in shapes]
        sizes = [{dim for dim in dims if not is_unit(dim)} or {self.unit} for dims in zip(*padded, strict=True)]
        require(all(len(dims) == 1 for dims in sizes))
        return tuple(dims.pop() for dims in sizes)

    def as_float(self, x: Any) -> Value:
        if isinstance(x, Code):
            return self.add(Value("scalar", (), (), torch.float32, "scalar", x))
        if isinstance(x, bool | int | float):
            return self.add(Value("constant", (), (), torch.float32, "constant", float(x)))
        require(isinstance(x, Value) and (x.dtype in (*FLOATS, torch.bool) or is_exact(x)))
        if x.call and x.call.function == "torch.tensor" and not x.shape:
            return self.as_float(x.call.args[0])
        return self("where", x, 1, 0) if x.dtype == torch.bool else x

    def rounded(self, x: Any) -> Value:
        """As `as_float`, but it also takes integers that float32 may not hold."""
        require(not isinstance(x, Value) or x.dtype in ELEMENTS)
        is_wide = isinstance(x, Value) and x.dtype in (torch.int32, torch.int64)
        return self.add(Value("copy", (x,), x.shape, torch.float32, x.name)) if is_wide else self.as_float(x)

    def narrowed(self, x: Any, dtype: torch.dtype | None) -> Value:
        """As `rounded`, and then rounded to `dtype` if that is narrower than float32."""
        if dtype in ROUNDINGS and isinstance(x, int | float):
            return self.as_float(torch.tensor(x, dtype=torch.float64).to(dtype).item())
        is_held = isinstance(x, Value) and x.dtype in (*BYTES, torch.bool)
        return self(ROUNDINGS[dtype], self.rounded(x)) if dtype in ROUNDINGS and not is_held else self.rounded(x)

    def as_mask(self, x: Any) -> Value:
        return x if isinstance(x, Value) and x.dtype == torch.bool else self("ne", self.rounded(x), 0)

    def view(self, x: Value, shape: Shape, strides: Sequence[Stride]) -> Value:
        require(x.dtype in ELEMENTS and all(map(self.sizes.is_known, shape)))
        kept = [Stride({i: n for i, n in each.steps.items() if not is_unit(shape[i])}, each.offset) for each in strides]
        return self.add(Value("view", (x,), shape, x.dtype, x.name, tuple(kept)))

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        order = [each % len(x.shape) for each in order]
        return self.view(x, tuple(x.shape[i] for i in order), [Stride({order.index(i): 1}) for i in range(len(order))])

    def transpose(self, x: Value, a: int = -2, b: int = -1) -> Value:
        order = list(range(len(x.shape)))
        order[a], order[b] = order[b], order[a]
        return self.permute(x, order)

    def expand(self, x: Value, shape: Shape) -> Value:
        require(self.broadcast(x.shape, shape) == shape)
        more = len(shape) - len(x.shape)
        strides = [Stride({} if is_unit(dim) else {more + i: 1}) for i, dim in enumerate(x.shape)]
        return x if shape == x.shape else self.view(x, shape, strides)

    def reshape(self, x: Value, shape: Shape) -> Value:
        if shape == x.shape:
            return x
        pairs = groups(x.shape, shape)
        if all(len(old) == len(new) == 1 for old, new in pairs):  # Only dimensions of size one come or go.
            moved = {old[0]: new[0] for old, new in pairs}
            return self.view(x, shape, [Stride({moved[i]: 1} if i in moved else {}) for i in range(len(x.shape))])
        require(x.dtype in ELEMENTS)
        for old, new in pairs:
            self.sizes.equate([x.shape[i] for i in old], [shape[i] for i in new])
        while x.op == "reshape":
            x = x.args[0]
        if x in self.permuted:  # If the reshape cannot be followed, this view is stored, and is contiguous.
            x = self.permute(x, range(len(x.shape)))
        return self.add(Value("reshape", (x,), shape, x.dtype, x.name))

    def unsqueeze(self, x: Value, position: int) -> Value:
        position %= len(x.shape) + 1
        return self.reshape(x, (*x.shape[:position], self.unit, *x.shape[position:]))

    def position(self, shape: Shape, along: int) -> Value:
        """The index along one dimension of `shape`."""
        self.sizes.require_natural(Poly.of(EXACT) - Poly.of(shape[along]))
        own = tuple(dim if i == along % len(shape) else self.unit for i, dim in enumerate(shape))
        return self.add(Value("position", (), own, torch.float32, "position", along % len(shape)))

    def pad(self, x: Value, shape: Shape, starts: Sequence[Poly], fill: Any) -> Value:
        for own, whole in zip(x.shape, shape, strict=True):
            self.sizes.require_natural(Poly.of(EXACT) - Poly.of(whole if own != whole else 0))
        return self.add(
            Value("pad", (self.as_float(x), self.as_float(fill)), shape, torch.float32, "padded", tuple(starts))
        )

    def reduce(self, op: str, x: Any, dims: Sequence[int] | int | None) -> Value:
        """Keeps the dimensions."""
        x = self.as_float(x)
        reduced = tuple(i for i in positions(x, dims) if not is_unit(x.shape[i]))
        shape = tuple(self.unit if i in reduced else dim for i, dim in enumerate(x.shape))
        return self.add(Value(op, (x,), shape, torch.float32, op, reduced)) if reduced else x

    def count(self, x: Value, dims: Sequence[int] | int | None) -> Value:
        return self.add(Value("count", (), (), torch.float32, "count", tuple(x.shape[i] for i in positions(x, dims))))

    def mean(self, x: Value, dims: Sequence[int] | int | None) -> Value:
        return self("div", self.reduce("sum", x, dims), self.count(x, dims))


def is_exact(x: Value) -> bool:
    """For integers: whether float32 surely holds them."""
    if x.op in (*LAYOUTS, "stack"):
        return all(map(is_exact, x.args))
    return x.dtype in BYTES or x.op == "copy"  # Only exact integers are ever computed.


def positions(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    require(all(isinstance(dim, int) for dim in listed))
    return sorted(dim % len(x.shape) for dim in listed) if x.shape else []


def groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of a reshape's two shapes that hold the same elements, leaving out dimensions of size one."""

    def ends(shape: Shape) -> dict[Dim, int]:
        return {
            tuple(map(math.prod, zip(*shape[: i + 1], strict=True))): i for i, d in enumerate(shape) if not is_unit(d)
        }

    a, b = ends(old), ends(new)
    require(list(a)[-1:] == list(b)[-1:] and not any(0 in dim for dim in old))
    cuts = [(-1, -1), *((a[total], b[total]) for total in a if total in b)]
    return [
        ([i for i in a.values() if before[0] < i <= end[0]], [i for i in b.values() if before[1] < i <= end[1]])
        for before, end in itertools.pairwise(cuts)
    ]
