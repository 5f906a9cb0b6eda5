"""Reductions, norms, losses with labels, and scans."""

import math
from typing import Any

import torch

from ..emitter import EXACT, Emitter
from ..poly import Poly, is_unit
from ..values import Value, require
from .rule import Arguments, Rule

TINY, HUGE, RESCALE = 2.0**-32, 2.0**48, 2.0**80  # Magnitudes beyond the first two are brought nearer to one.
ROUNDING_NOISE = 2.0**-16  # What is left of a sum of equal squares when their mean is taken off, at most.
LARGE = 1e38  # An infinite sum of squares stays infinite when this is taken off.


def _extreme(op: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value | tuple[Value, Value]:
        if "other" in a:
            return e(f"{op}imum", x, a["other"])
        return _with_position(e, op, x, a["dim"]) if 1 in a["used"] else e.reduce(op, x, a.get("dim"))

    return rule


def _with_position(e: Emitter, op: str, x: Value, dim: int | None) -> tuple[Value, Value]:
    """The extreme, and its first position, or the first NaN's. Both passes must see the same bits, so x is stored."""
    if dim is None:
        x, dim = e.reshape(x, (e.sizes.series(Poly.product(x.shape)),)), 0
    require(x.shape and x.dtype != torch.bool)
    x = e.add(Value("stored", (e.as_float(x),), x.shape, x.dtype, x.name))
    top = e.reduce(op, x, dim)
    is_top = e("or", e("eq", x, top), e("ne", x, x))
    return top, e.reduce("min", e("where", is_top, e.position(x.shape, dim), math.inf), dim)


def _variance(e: Emitter, x: Any, dims: Any, correction: Any = 0) -> tuple[Value, Value]:
    """And the mean, by the corrected two-pass algorithm, which gives a constant row's exactly."""
    rough = e.mean(x, dims)
    deviations = e("sub", x, rough)
    error = e.mean(deviations, dims)
    mean = _statistic(e, e("add", rough, error), "mean")
    return _statistic(
        e, _variance_about(e, deviations, error, e("sub", mean, rough), dims, correction), "variance"
    ), mean


def _variance_about(e: Emitter, deviations: Value, mean: Value, centre: Value, dims: Any, correction: Any) -> Value:
    """From the squares of `deviations`, so that it needs no pass after the one that finds their `mean`."""
    squares, count = e.reduce("sum", e("mul", deviations, deviations), dims), e.count(deviations, dims)
    excess = e("mul", centre, centre if centre is mean else e("sub", e("add", mean, mean), centre))
    spread = e("sub", squares, e("at_most", e("mul", excess, count), LARGE))
    spread = e("where", e("lt", spread, e("mul", squares, ROUNDING_NOISE)), 0, spread)
    if correction != 0:
        count = e("at_least", e("sub", count, 1 if correction is None else correction), 0)
    return e("div", spread, count)


def _statistic(e: Emitter, x: Value, name: str) -> Value:
    return e.add(Value("statistic", (x,), x.shape, x.dtype, name))


def _correction(a: Arguments) -> Any:
    return a.get("correction", a.get("unbiased"))


def _scaled_variance(e: Emitter, x: Value, a: Arguments, mean: Value, scale: Value) -> tuple[Value, Value]:
    """Of x times `scale`, and `mean`'s error. PyTorch sums in float64, so the squares must stay in range."""
    deviations = e("add", e("mul", x, scale), e("neg", e("mul", mean, scale)))
    error = e.mean(deviations, a.get("dim"))
    return _variance_about(e, deviations, error, error, a.get("dim"), _correction(a)), error


def _var(e: Emitter, x: Any, a: Arguments) -> Value:
    mean = e.mean(x, a.get("dim"))
    scale = e("where", e("gt", e("abs", mean), HUGE), 1 / RESCALE, 1)
    return _statistic(e, e("div", e("div", _scaled_variance(e, x, a, mean, scale)[0], scale), scale), "variance")


def _std(e: Emitter, x: Any, a: Arguments) -> Value:
    """Where the first pass overflows, the second finds the mean too. An infinite element gives NaN."""
    mean, size = e.mean(x, a.get("dim")), e.mean(e("abs", x), a.get("dim"))
    scale = e("where", e("gt", size, HUGE), 1 / RESCALE, e("where", e("lt", size, TINY), RESCALE, 1))
    variance, error = _scaled_variance(e, x, a, e("where", e("lt", size, math.inf), mean, 0), scale)
    return _statistic(e, e("div", e("sqrt", e("add", variance, e("sub", error, error))), scale), "deviation")


def _normalised(e: Emitter, x: Value, grouped: Value, a: Arguments) -> Value:
    """Over all but the first two dimensions of `grouped`, and then scaled and shifted by channel."""
    variance, mean = _variance(e, grouped, list(range(2, len(grouped.shape))))
    y = e.reshape(e("mul", e("sub", grouped, mean), e("rsqrt", e("add", variance, a["eps"]))), x.shape)
    for op, given in (("mul", a["weight"]), ("add", a["bias"])):
        if given is not None:
            y = e(op, y, e.reshape(given, (x.shape[1], *[e.unit] * (len(x.shape) - 2))))
    return y


def _group_norm(e: Emitter, x: Any, a: Arguments) -> Value:
    count = e.sizes.series(e.sizes.amount(a["num_groups"]))
    each = tuple(channels // groups for channels, groups in zip(x.shape[1], count, strict=True))
    return _normalised(e, x, e.reshape(x, (x.shape[0], count, each, *x.shape[2:])), a)


def _instance_norm(e: Emitter, x: Any, a: Arguments) -> Value:
    require(a["use_input_stats"] and a["running_mean"] is None)
    return _normalised(e, x, x, a)


def _vector_norm(e: Emitter, x: Any, a: Arguments) -> Value:
    require(a["ord"] in (1, 2, math.inf))
    if a["ord"] == 2:
        return e("sqrt", e.reduce("sum", e("mul", x, x), a["dim"]))
    return e.reduce("sum" if a["ord"] == 1 else "max", e("abs", x), a["dim"])


def _picked(e: Emitter, x: Value, labels: Value, along: int, ignored: int | None) -> Value:
    """`labels` has x's shape, but for size one `along`."""
    require(labels.dtype == torch.int64 and not is_unit(x.shape[along]) and is_unit(labels.shape[along]))
    require(e.broadcast(x.shape, labels.shape) == x.shape and e.reduce("sum", x, along).shape == labels.shape)
    labels = e.add(Value("stored", (labels,), labels.shape, labels.dtype, labels.name))
    return e.add(Value("pick", (e.as_float(x), labels), labels.shape, torch.float32, "picked", (along, ignored)))


def _gather(e: Emitter, x: Any, a: Arguments) -> Value:
    require(len(x.shape) == len(a["shape"]) > 0)
    return _picked(e, x, a["index"], a["dim"] % len(x.shape), None)


def _negative_log_likelihood(e: Emitter, x: Any, a: Arguments) -> tuple[Value, Value]:
    ignored = a["ignore_index"]
    require(len(x.shape) >= 2 and isinstance(ignored, int) and abs(ignored) < EXACT)
    labels = e.unsqueeze(a["target"], 1)
    if a["weight"] is None:
        counts = e("ne", e.rounded(labels), ignored)
    else:
        weights = e.expand(e.reshape(a["weight"], (x.shape[1], *[e.unit] * (len(x.shape) - 2))), x.shape)
        x, counts = e("mul", x, weights), _picked(e, weights, labels, 1, ignored)
    losses = e("neg", _picked(e, x, labels, 1, ignored))
    total, count = e.reduce("sum", losses, None), e.reduce("sum", counts, None)
    return [losses, e("div", total, count), total][a["reduction"]], count


def _in_type(e: Emitter, x: Value, a: Arguments) -> Value:
    """An operator's `dtype` casts its input first."""
    return e.as_float(x) if x.dtype == a["type"] else e.narrowed(e.as_float(x), a["type"])


def _scan(op: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        require(x.shape and not is_unit(x.shape[a["dim"]]))
        return e.add(Value(op, (_in_type(e, x, a),), x.shape, torch.float32, op, a["dim"] % len(x.shape)))

    return rule


SCANS = {op: _scan(op) for op in ("cumsum", "cumprod")}
RULES: dict[str, Rule] = {
    **dict.fromkeys(("max", "amax"), _extreme("max")),
    **dict.fromkeys(("min", "amin"), _extreme("min")),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), _negative_log_likelihood),
    "argmax": lambda e, x, a: _with_position(e, "max", x, a["dim"])[1],
    "argmin": lambda e, x, a: _with_position(e, "min", x, a["dim"])[1],
    "sum": lambda e, x, a: e.reduce("sum", _in_type(e, x, a), a.get("dim")),
    "mean": lambda e, x, a: e.mean(_in_type(e, x, a), a.get("dim")),
    "var": _var,
    "std": _std,
    "var_mean": lambda e, x, a: _variance(e, x, a.get("dim"), _correction(a)),
    "linalg_vector_norm": _vector_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "gather": _gather,
}
