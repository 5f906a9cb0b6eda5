"""Building a Graph's Values, with their shapes worked out."""

from collections.abc import Sequence
from typing import Any

import torch

from .graph import COMPARISONS, FLOATS, LOGIC, Call, Code, Dim, NotLowered, Value, is_unit

Shape = tuple[Dim, ...]


class Emitter:
    """Makes Values, and keeps them in order. Python numbers may stand for Values in its arguments."""

    def __init__(self, traces: int) -> None:
        self.values: list[Value] = []
        self.unit: Dim = (1,) * traces

    def add(self, value: Value) -> Value:
        self.values.append(value)
        return value

    def __call__(self, op: str, *operands: Any) -> Value:
        """A pointwise primitive, with broadcasting."""
        masks = len(operands) if op in LOGIC else 1 if op == "where" else 0
        args = tuple(self.as_mask(each) if i < masks else self.as_float(each) for i, each in enumerate(operands))
        rank = max(len(each.shape) for each in args)
        padded = [(self.unit,) * (rank - len(each.shape)) + each.shape for each in args]
        sizes = [{dim for dim in dims if not is_unit(dim)} or {self.unit} for dims in zip(*padded, strict=True)]
        require(all(len(dims) == 1 for dims in sizes))
        dtype = torch.bool if op in COMPARISONS | LOGIC else torch.float32
        return self.add(Value(op, args, tuple(dims.pop() for dims in sizes), dtype, op))

    def as_float(self, x: Any) -> Value:
        if isinstance(x, Code):
            require(all(each.op in ("input", "weight") for each in x.values))
            return self.add(Value("scalar", (), (), torch.float32, "scalar", x))
        if isinstance(x, bool | int | float):
            return self.add(Value("constant", (), (), torch.float32, "constant", float(x)))
        require(isinstance(x, Value) and x.dtype in (*FLOATS, torch.bool))
        if x.call and x.call.function == "torch.tensor" and not x.shape:
            return self.as_float(x.call.args[0])
        return self("where", x, 1, 0) if x.dtype == torch.bool else x

    def view(self, x: Value, shape: Shape, call: Call | None = None, expands: bool = False) -> Value:
        """`x` with dimensions of size one added, dropped or, if it `expands`, broadcast."""
        if shape == x.shape:
            return x
        own = [i for i, dim in enumerate(x.shape) if not is_unit(dim)]
        wide = [i for i, dim in enumerate(shape) if not is_unit(dim)]
        places = [i + len(shape) - len(x.shape) for i in own] if expands else wide
        require([x.shape[i] for i in own] == [shape[i] for i in places])
        detail = tuple(dict(zip(own, places, strict=True)).get(i) for i in range(len(x.shape)))
        return self.add(Value("view", (x,), shape, x.dtype, x.name, detail, call))

    def reduce(self, op: str, x: Any, dims: Sequence[int] | int | None) -> Value:
        """Keeps the dimensions. Those that are not neighbours are reduced one run after another."""
        x = self.as_float(x)
        remaining = [i for i in positions(x, dims) if not is_unit(x.shape[i])]
        while remaining:
            run = [remaining.pop()]
            while remaining and all(map(is_unit, x.shape[remaining[-1] + 1 : run[0]])):
                run.insert(0, remaining.pop())
            shape = tuple(self.unit if i in run else dim for i, dim in enumerate(x.shape))
            x = self.add(Value(op, (x,), shape, torch.float32, op, tuple(run)))
        return x

    def count(self, x: Value, dims: Sequence[int] | int | None) -> Value:
        return self.add(Value("count", (), (), torch.float32, "count", tuple(x.shape[i] for i in positions(x, dims))))

    def mean(self, x: Value, dims: Sequence[int] | int | None) -> Value:
        return self("div", self.reduce("sum", x, dims), self.count(x, dims))

    def as_mask(self, x: Any) -> Value:
        return x if isinstance(x, Value) and x.dtype == torch.bool else self("ne", x, 0)


def require(condition: object) -> None:
    if not condition:
        raise NotLowered


def positions(x: Value, dims: Sequence[int] | int | None) -> list[int]:
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    require(all(isinstance(dim, int) for dim in listed))
    return sorted(dim % len(x.shape) for dim in listed) if x.shape else []
