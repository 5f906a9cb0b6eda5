"""How each PyTorch operator becomes primitives. An operator with no rule here stays a PyTorch call."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from .emitter import Emitter, Shape, positions, require
from .graph import COMPARISONS, FLOATS, LOGIC, Call, NotLowered, Value, is_unit

Result = tuple[Shape, torch.dtype]


def lower_operator(emit: Emitter, node: Node, call: Call, results: list[Result]) -> Any:
    """The Value of an operator, or a tuple of them. Raises NotLowered, having added nothing."""
    operator: Any = node.target
    name = operator.overloadpacket.__name__
    given = {each.name: each.default_value for each in operator._schema.arguments}
    given |= dict(zip(given, call.args, strict=False)) | call.kwargs
    x: Any = next(iter(given.values()), None)
    shape, dtype = results[0]
    if name in ("alias", "detach") or (
        name in ("clone", "lift_fresh_copy") and isinstance(x, Value) and not _is_given(x)
    ):
        return x
    require(dtype in (*FLOATS, torch.bool))
    start = len(emit.values)
    try:
        if name in ("view", "_unsafe_view", "reshape", "unsqueeze", "expand") or _squeezes_units(name, x, given):
            require(isinstance(x, Value) and x.dtype == dtype)
            return emit.view(x, shape, call, expands=name == "expand")
        if name in ("max", "min") and len(results) == 2:
            require(all(user.args[1] == 0 or not user.users for user in node.users))  # Its indices go unused.
        require(name in _RULES)
        made = _RULES[name](emit, x, given | {"call": call, "shape": shape})
        parts = made if isinstance(made, tuple) else (made,)
        done = tuple(_finished(emit, part, node.name, *result) for part, result in zip(parts, results, strict=False))
    except NotLowered:
        del emit.values[start:]
        raise
    return done if len(results) > 1 else done[0]


def _finished(emit: Emitter, value: Value, name: str, shape: Shape, dtype: torch.dtype) -> Value:
    """With the operator's shape and dtype. The dtype only matters if the value is ever stored."""
    value = emit.view(value, shape, expands=not value.shape)
    if value.op == "product" or (value.dtype == dtype and value.op != "constant" and not _is_stored(value)):
        return value
    value = emit.as_mask(value) if dtype == torch.bool else emit.as_float(value)
    return emit.add(Value("copy", (value,), shape, dtype, name.strip("_")))


def _is_stored(x: Value) -> bool:
    return x.op in ("input", "weight", "call") or (x.op == "view" and _is_stored(x.args[0]))


def _is_given(x: Value) -> bool:
    """Whether it may share memory with an input or a weight."""
    return x.op in ("input", "weight") or ((x.op == "view" or bool(x.call and x.call.is_view)) and _is_given(x.args[0]))


def _squeezes_units(name: str, x: Any, given: dict[str, Any]) -> bool:
    """A plain squeeze() would drop other dimensions too, whenever they happened to have size one."""
    return name == "squeeze" and "dim" in given and all(is_unit(x.shape[i]) for i in positions(x, given["dim"]))


def _scaled(e: Emitter, x: Any, factor: Any) -> Any:
    return x if factor == 1 else e("mul", x, factor)


def _divide(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
    require(a.get("rounding_mode") is None)
    return e("div", x, a["other"])


def _power(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
    require(isinstance(power := a["exponent"], int | float) and isinstance(x, Value))
    if power in (0.5, -0.5):
        return e("sqrt" if power > 0 else "rsqrt", x)
    require(abs(power) in (1, 2, 3, 4))
    result = x = e.as_float(x)
    for _ in range(int(abs(power)) - 1):
        result = e("mul", result, x)
    return result if power > 0 else e("div", 1, result)


def _clamp(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
    for bound, by_number, by_tensor in ((a.get("min"), "at_least", "maximum"), (a.get("max"), "at_most", "minimum")):
        if bound is not None:
            x = e(by_number if isinstance(bound, int | float) and not math.isnan(bound) else by_tensor, x, bound)
    return x


def _extreme(op: str) -> "Rule":
    def rule(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
        return e(f"{op}imum", x, a["other"]) if "other" in a else e.reduce(op, x, a.get("dim"))

    return rule


def _bitwise(op: str) -> "Rule":
    def rule(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
        return e(op, x, *([a["other"]] if "other" in a else []))

    return rule


def _variance(e: Emitter, x: Any, a: dict[str, Any]) -> tuple[Value, Value]:
    """In two passes: the mean of the squares less the square of the mean loses every digit far from zero."""
    correction = a.get("correction", a.get("unbiased"))
    mean, count = e.mean(x, a.get("dim")), e.count(x, a.get("dim"))
    centred = e("sub", x, mean)
    if correction != 0:
        count = e("at_least", e("sub", count, 1 if correction is None else correction), 0)
    return e("div", e.reduce("sum", e("mul", centred, centred), a.get("dim")), count), mean


def _vector_norm(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
    require(a["ord"] in (1, 2, math.inf))
    if a["ord"] == 2:
        return e("sqrt", e.reduce("sum", e("mul", x, x), a["dim"]))
    return e.reduce("sum" if a["ord"] == 1 else "max", e("abs", x), a["dim"])


def _negative_log_likelihood(e: Emitter, x: Any, a: dict[str, Any]) -> tuple[Value, Value]:
    labels, ignored = a["target"], a["ignore_index"]
    require(a["weight"] is None and len(x.shape) == 2 and not is_unit(x.shape[1]) and isinstance(ignored, int))
    require(labels.dtype == torch.int64 and abs(ignored) < 2**24)
    column = e.view(labels, (x.shape[0], e.unit))
    losses = e("neg", e.add(Value("pick", (x, column), column.shape, torch.float32, "picked", ignored)))
    counts = e.add(Value("ne", (column, e.as_float(ignored)), column.shape, torch.bool, "counted"))
    total, count = e.reduce("sum", losses, None), e.reduce("sum", counts, None)
    return [losses, e("div", total, count), total][a["reduction"]], count


def _product(e: Emitter, x: Any, a: dict[str, Any]) -> Value:
    """Activations times a weight matrix, which can be packed ahead of time."""
    is_linear = "weight" in a
    weight = a["weight" if is_linear else "other" if "other" in a else "mat2"]
    require(weight.op == "weight" and len(weight.shape) == 2 and x.shape and x.dtype in FLOATS)
    require(not any(map(is_unit, weight.shape)))
    call = replace(a["call"], args=(x, weight), kwargs={})
    product = e.add(Value("product", (x, weight), a["shape"], x.dtype, "product", is_linear, call))
    return product if a.get("bias") is None else e("add", product, a["bias"])


Rule = Callable[[Emitter, Any, dict[str, Any]], Any]  # Takes the first argument, and all by name.

_UNARY = ("neg", "abs", "exp", "expm1", "log", "log1p", "tanh", "erf", "sqrt", "rsqrt", "sigmoid")
_RULES: dict[str, Rule] = {
    **{op: lambda e, x, a, op=op: e(op, x) for op in _UNARY},
    **{op: lambda e, x, a, op=op: e(op, x, a["other"]) for op in ("mul", "maximum", "minimum", *COMPARISONS)},
    **{op: lambda e, x, a, op=op: e(op, x, _scaled(e, a["other"], a["alpha"])) for op in ("add", "sub")},
    **{f"{kind}_{op}": _bitwise(op) for kind in ("logical", "bitwise") for op in LOGIC},
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _clamp),
    **dict.fromkeys(("_to_copy", "convert_element_type"), lambda e, x, a: e.as_float(x)),
    **dict.fromkeys(("linear", "matmul", "mm"), _product),
    **dict.fromkeys(("max", "amax"), _extreme("max")),
    **dict.fromkeys(("min", "amin"), _extreme("min")),
    "div": _divide,
    "pow": _power,
    "reciprocal": lambda e, x, a: e("div", 1, x),
    "relu": lambda e, x, a: e("at_least", x, 0),
    "exp2": lambda e, x, a: e("exp", e("mul", x, math.log(2))),
    "log2": lambda e, x, a: e("mul", e("log", x), 1 / math.log(2)),
    "isnan": lambda e, x, a: e("ne", x, x),
    "where": lambda e, x, a: e("where", x, a["self"], a["other"]),
    "scalar_tensor": lambda e, x, a: e.as_float(x),
    "zeros_like": lambda e, x, a: e.as_float(0),
    "ones_like": lambda e, x, a: e.as_float(1),
    "full_like": lambda e, x, a: e.as_float(a["fill_value"]),
    "sum": lambda e, x, a: e.reduce("sum", x, a.get("dim")),
    "mean": lambda e, x, a: e.mean(x, a.get("dim")),
    "var": lambda e, x, a: _variance(e, x, a)[0],
    "std": lambda e, x, a: e("sqrt", _variance(e, x, a)[0]),
    "var_mean": _variance,
    "linalg_vector_norm": _vector_norm,
    "nll_loss_forward": _negative_log_likelihood,
}
