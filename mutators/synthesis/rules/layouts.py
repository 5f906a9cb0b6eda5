"""Operators that only move elements: reshapes, transposes, slices and stacks."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from ..emitter import Emitter, is_exact, positions
from ..poly import ONE, Dim, Poly, is_unit
from ..values import FLOATS, Call, Code, Stride, Value, require
from .rule import Arguments, Rule

MOST_STACKED = 4


def _reshape(e: Emitter, x: Any, a: Arguments) -> Value:
    require(x.dtype == a["type"])
    listed = a["call"].args[1] if len(a["call"].args) > 1 else None
    for size in listed if isinstance(listed, list) else ():
        if isinstance(size, Code) and not e.sizes.is_known(size.series):
            e.sizes.amount(size)
    return e.reshape(x, a["shape"])


def _expand(e: Emitter, x: Any, a: Arguments) -> Value:
    for size in a["size"]:
        if isinstance(size, Code) and not e.sizes.is_known(size.series):
            e.sizes.amount(size)
    return e.expand(x, a["shape"])


def _squeeze(e: Emitter, x: Any, a: Arguments) -> Value:
    """A plain squeeze() would drop other dimensions too, whenever they happened to have size one."""
    require("dim" in a and all(is_unit(x.shape[i]) for i in positions(x, a["dim"])))
    return e.reshape(x, a["shape"])


def bound(e: Emitter, given: Any, size: Dim, default: Poly) -> Poly:
    """A slice's start or end, counted from the front."""
    if given is None or (isinstance(given, int) and given >= sys.maxsize):
        return default
    amount = e.sizes.amount(given)
    return amount + Poly.of(size) if amount.at() < 0 else amount


def span(e: Emitter, size: Dim, start: Poly, end: Poly, step: int = 1) -> Dim:
    """A slice's length. One that PyTorch would clamp, or leave empty, is declined."""
    for amount in (start, end - start - 1, Poly.of(size) - end):
        e.sizes.require_natural(amount)
    total = end - start + (step - 1)
    e.sizes.quotient(length := tuple(each // step for each in e.sizes.series(total)), total, Poly.of(step))
    return length


def _sliced(e: Emitter, x: Value, along: int, start: Poly, end: Poly, step: int = 1) -> Value:
    along %= len(x.shape)
    shape = (*x.shape[:along], span(e, x.shape[along], start, end, step), *x.shape[along + 1 :])
    return e.view(x, shape, [Stride({i: step}, start) if i == along else Stride({i: 1}) for i in range(len(shape))])


def _slice(e: Emitter, x: Any, a: Arguments) -> Value:
    size = x.shape[a["dim"]]
    require(isinstance(a["step"], int))
    return _sliced(
        e, x, a["dim"], bound(e, a["start"], size, Poly()), bound(e, a["end"], size, Poly.of(size)), a["step"]
    )


def _narrow(e: Emitter, x: Any, a: Arguments) -> Value:
    start = bound(e, a["start"], x.shape[a["dim"]], Poly())
    return _sliced(e, x, a["dim"], start, start + e.sizes.amount(a["length"]))


def _select(e: Emitter, x: Any, a: Arguments) -> Value:
    start = bound(e, a["index"], x.shape[a["dim"]], Poly())
    return e.reshape(_sliced(e, x, a["dim"], start, start + 1), a["shape"])


def _pieces(e: Emitter, x: Value, a: Arguments, lengths: Sequence[Poly]) -> tuple[Value, ...]:
    """The last piece takes what is left."""
    pieces, start = [], Poly()
    for length in [*lengths[:-1], Poly.of(x.shape[a["dim"]]) - sum(lengths[:-1], Poly())]:
        call = Call("aten.narrow", (x, a["dim"], Code.of("{}", start), Code.of("{}", length)), is_view=True)
        pieces.append(e.add(replace(_sliced(e, x, a["dim"], start, start := start + length), call=call)))
    return tuple(pieces)


def _split(e: Emitter, x: Any, a: Arguments) -> tuple[Value, ...]:
    count, whole = len(a["shapes"]), Poly.of(x.shape[a["dim"]])
    if "chunks" in a:
        require(a["chunks"] == count)
        e.sizes.quotient(first := a["shape"][a["dim"]], whole + (count - 1), Poly.of(count))
        return _pieces(e, x, a, [Poly.of(first)] * count)
    given = a.get("split_sizes", a.get("split_size"))
    lengths = list(map(e.sizes.amount, given if isinstance(given, list) else [given] * count))
    e.sizes.require_natural(sum(lengths, Poly()) - whole)
    return _pieces(e, x, a, lengths)


def _unbind(e: Emitter, x: Any, a: Arguments) -> tuple[Value, ...]:
    calls = [Call("aten.select", (x, a["dim"], i), is_view=True) for i in range(len(a["shapes"]))]
    return tuple(e.add(replace(_select(e, x, a | {"index": i}), call=call)) for i, call in enumerate(calls))


def _flip(e: Emitter, x: Any, a: Arguments) -> Value:
    flipped = positions(x, a["dims"]) if a["dims"] else []
    strides = [Stride({i: -1}, Poly.of(dim) - ONE) if i in flipped else Stride({i: 1}) for i, dim in enumerate(x.shape)]
    return e.view(x, x.shape, strides)


def _stack(e: Emitter, parts: Sequence[Value], a: Arguments) -> Value:
    shape, along = parts[0].shape, a["dim"] % len(a["shape"])
    require(2 <= len(parts) <= MOST_STACKED and all((each.shape, each.dtype) == (shape, a["type"]) for each in parts))
    require(a["type"] in (*FLOATS, torch.bool) or all(map(is_exact, parts)))
    stacked = (*shape[:along], (len(parts),) * len(e.unit), *shape[along:])
    return e.add(Value("stack", tuple(parts), stacked, a["type"], "stacked", along))


VIEWS: dict[str, Rule] = {
    **dict.fromkeys(("view", "_unsafe_view", "reshape", "unsqueeze", "flatten"), _reshape),
    **dict.fromkeys(("split", "split_with_sizes", "chunk"), _split),
    **dict.fromkeys(("t", "numpy_T"), lambda e, x, a: e.permute(x, range(len(x.shape))[::-1])),
    "expand": _expand,
    "squeeze": _squeeze,
    "permute": lambda e, x, a: e.permute(x, a["dims"]),
    "transpose": lambda e, x, a: e.transpose(x, a["dim0"], a["dim1"]),
    "mT": lambda e, x, a: e.transpose(x),
    "slice": _slice,
    "narrow": _narrow,
    "select": _select,
    "unbind": _unbind,
}
# A cat of equal pieces is a stack, which is then reshaped to the operator's own shape.
RULES: dict[str, Rule] = VIEWS | {"flip": _flip, "stack": _stack, "cat": _stack}
