"""Pooling, padding and assignment to slices: what stencils are made of."""

import math
from typing import Any

from ..emitter import Emitter
from ..poly import Poly
from ..values import Stride, Value, require
from .layouts import bound, span
from .rule import Arguments, Rule


def _padded(e: Emitter, x: Value, before: list[Poly], after: list[Poly], fill: Any) -> Value:
    """The amounts are for the last dimensions."""
    before, after = ([Poly()] * (len(x.shape) - len(each)) + each for each in (before, after))
    shape = []
    for dim, a, b in zip(x.shape, before, after, strict=True):
        require(a.at() >= 0 and b.at() >= 0)
        shape.append(e.sizes.series(Poly.of(dim) + a + b))
        e.sizes.quotient(shape[-1], Poly.of(dim) + a + b, Poly.of(1))
    return e.pad(x, tuple(shape), before, fill) if any(before + after) else x


def _pad(e: Emitter, x: Any, a: Arguments) -> Value:
    require(a.get("mode", "constant") == "constant")
    amounts = list(map(e.sizes.amount, a["pad"]))
    return _padded(e, x, amounts[-2::-2], amounts[::-2], a["value"] or 0)


def _assigned(e: Emitter, x: Any, a: Arguments) -> Value:
    along = a["dim"] % len(x.shape)
    if "index" in a:
        start, source = bound(e, a["index"], x.shape[along], Poly()), e.unsqueeze(a["src"], along)
        end = start + 1
    else:
        require(a["step"] == 1)
        start, source = bound(e, a["start"], x.shape[along], Poly()), a["src"]
        end = bound(e, a["end"], x.shape[along], Poly.of(x.shape[along]))
    require(span(e, x.shape[along], start, end) == source.shape[along])
    starts = [start if i == along else Poly() for i in range(len(x.shape))]
    return source if source.shape == x.shape else e.pad(source, x.shape, starts, x)


def _windows(e: Emitter, x: Value, rank: int, a: Arguments, fill: float) -> Value:
    """x's last `rank` dimensions as positions, and then as many more within each window."""

    def per_dimension(given: Any) -> list[int]:
        listed = [given] if isinstance(given, int) else list(given)
        require(all(isinstance(each, int) for each in listed))
        return listed * (rank // len(listed))

    require(not a["ceil_mode"])
    widths, steps = per_dimension(a["kernel_size"]), per_dimension(a["stride"] or a["kernel_size"])
    gaps, pads = per_dimension(a.get("dilation", 1)), list(map(Poly.of, per_dimension(a["padding"])))
    x, first = _padded(e, x, pads, pads, fill), len(x.shape) - rank
    shape, strides = list(x.shape[:first]), [Stride({i: 1}) for i in range(first)]
    for i, (width, step, gap) in enumerate(zip(widths, steps, gaps, strict=True), first):
        shape.append(span(e, x.shape[i], Poly(), Poly.of(x.shape[i]) - gap * (width - 1), step))
        strides.append(Stride({i: step, i + rank: gap}))
    return e.view(x, (*shape, *((width,) * len(e.unit) for width in widths)), strides)


def _max_pool(rank: int) -> Rule:
    return lambda e, x, a: e.reduce("max", _windows(e, x, rank, a, -math.inf), range(-rank, 0))


def _mean_pool(rank: int) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        total = e.reduce("sum", windows := _windows(e, x, rank, a, 0), range(-rank, 0))
        if a["count_include_pad"] or a.get("divisor_override"):
            return e("div", total, a.get("divisor_override") or e.count(windows, range(-rank, 0)))
        ones = e.expand(e.as_float(1), x.shape[-rank:])
        return e("div", total, e.reduce("sum", _windows(e, ones, rank, a, 0), range(-rank, 0)))

    return rule


def _global_pool(rank: int) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        require(all(size == 1 for size in a["output_size"]))
        return e.mean(x, range(-rank, 0))

    return rule


RULES: dict[str, Rule] = {
    **{f"max_pool{n}d{kind}": _max_pool(n) for n in (1, 2, 3) for kind in ("", "_with_indices")},
    **{f"avg_pool{n}d": _mean_pool(n) for n in (1, 2, 3)},
    **{f"adaptive_avg_pool{n}d": _global_pool(n) for n in (1, 2, 3)},
    **dict.fromkeys(("pad", "constant_pad_nd"), _pad),
    **dict.fromkeys(("slice_scatter", "select_scatter"), _assigned),
}
