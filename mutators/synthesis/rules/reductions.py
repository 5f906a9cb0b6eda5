"""Reductions, norms, losses with labels, and scans."""

import math
from typing import Any

import torch

from ..emitter import EXACT, Emitter
from ..poly import Poly, is_unit
from ..values import Value, require
from .rule import Arguments, Rule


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


def _variance(e: Emitter, x: Any, dims: Any, correction: Any) -> tuple[Value, Value]:
    """In two passes: the mean of the squares less the square of the mean loses every digit far from zero."""
    mean, count = e.mean(x, dims), e.count(x, dims)
    centred = e("sub", x, mean)
    if correction != 0:
        count = e("at_least", e("sub", count, 1 if correction is None else correction), 0)
    return e("div", e.reduce("sum", e("mul", centred, centred), dims), count), mean


def _var_mean(e: Emitter, x: Any, a: Arguments) -> tuple[Value, Value]:
    return _variance(e, x, a.get("dim"), a.get("correction", a.get("unbiased")))


def _normalised(e: Emitter, x: Value, grouped: Value, a: Arguments) -> Value:
    """Over all but the first two dimensions of `grouped`, and then scaled and shifted by channel."""
    variance, mean = _variance(e, grouped, list(range(2, len(grouped.shape))), 0)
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


def _scan(op: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        require(x.shape and not is_unit(x.shape[a["dim"]]))
        return e.add(Value(op, (e.as_float(x),), x.shape, torch.float32, op, a["dim"] % len(x.shape)))

    return rule


SCANS = {op: _scan(op) for op in ("cumsum", "cumprod")}
RULES: dict[str, Rule] = {
    **dict.fromkeys(("max", "amax"), _extreme("max")),
    **dict.fromkeys(("min", "amin"), _extreme("min")),
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), _negative_log_likelihood),
    "argmax": lambda e, x, a: _with_position(e, "max", x, a["dim"])[1],
    "argmin": lambda e, x, a: _with_position(e, "min", x, a["dim"])[1],
    "sum": lambda e, x, a: e.reduce("sum", x, a.get("dim")),
    "mean": lambda e, x, a: e.mean(x, a.get("dim")),
    "var": lambda e, x, a: _var_mean(e, x, a)[0],
    "std": lambda e, x, a: e("sqrt", _var_mean(e, x, a)[0]),
    "var_mean": _var_mean,
    "linalg_vector_norm": _vector_norm,
    "group_norm": _group_norm,
    "instance_norm": _instance_norm,
    "gather": _gather,
}
