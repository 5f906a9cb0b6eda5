"""Pointwise operators."""

import math
from typing import Any

import torch

from ..emitter import EXACT, Emitter, is_exact
from ..poly import Poly
from ..values import BYTES, COMPARISONS, FLOATS, LOGIC, ROUNDINGS, Code, Value, require
from .rule import Arguments, Rule


def _binary(op: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        other = e.rounded(a["other"])
        return e(op, e.rounded(x), other if a.get("alpha", 1) == 1 else e("mul", other, a["alpha"]))

    return rule


def _comparison(op: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        """PyTorch converts both sides to their common type first. In uint8, -1 is 255."""
        other, common = a["other"], _common_type(x, a["other"])
        if common in ROUNDINGS:
            keeps_sign = isinstance(other, int | float) and other == 0
            return e(op, x if keeps_sign else e.narrowed(x, common), e.narrowed(other, common))
        if isinstance(other, int) and not common.is_floating_point:
            other = torch.tensor(other, dtype=torch.uint64 if other >= 2**63 else None).to(common).item()
        is_small = isinstance(other, int) and abs(other) < EXACT  # Rounding keeps any integer on its side of it.
        return e(op, e.rounded(x) if is_small else x, other)

    return rule


def _common_type(x: Value, other: Any) -> torch.dtype:
    """As PyTorch promotes them. Raises NotLowered if that may wrap an integer which is known only at run time."""

    def example(given: Any) -> Any:
        if isinstance(given, Value):
            return torch.empty([1] * len(given.shape), dtype=given.dtype)
        return (given.series or (1.0,))[0] if isinstance(given, Code) else given

    common = torch.result_type(example(x), example(other))
    for given in (x, other) if common in (*BYTES, torch.int32) else ():
        require(not isinstance(given, Code))
        require(not isinstance(given, Value) or torch.promote_types(example(given).dtype, common) == common)
    return common


def _divide(e: Emitter, x: Any, a: Arguments) -> Value:
    require(a.get("rounding_mode") is None)
    return e("div", e.rounded(x), e.rounded(a["other"]))


def _power(e: Emitter, x: Any, a: Arguments) -> Value:
    require(isinstance(power := a["exponent"], int | float) and isinstance(x, Value))
    if power in (0.5, -0.5):
        return e("sqrt" if power > 0 else "rsqrt", x)
    require(abs(power) in (1, 2, 3, 4))
    result = x = e.as_float(x)
    for _ in range(int(abs(power)) - 1):
        result = e("mul", result, x)
    return result if power > 0 else e("div", 1, result)


def _clamp(e: Emitter, x: Any, a: Arguments) -> Value:
    for bound, by_number, by_tensor in ((a.get("min"), "at_least", "maximum"), (a.get("max"), "at_most", "minimum")):
        if bound is not None:
            x = e(by_number if isinstance(bound, int | float) and not math.isnan(bound) else by_tensor, x, bound)
    return x


def _mish(e: Emitter, x: Any, a: Arguments) -> Value:
    """tanh(log(1 + u)) is n / (n + 2) for n = u (u + 2), which spares two of the three costly functions."""
    u = e("exp", e("at_most", x, 20))
    n = e("mul", u, e("add", u, 2))
    return e("mul", x, e("div", n, e("add", n, 2)))


def _logic(op: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        if a["type"] == torch.bool:
            _common_type(x, a.get("other", x))
            return e(op, x, *([a["other"]] if "other" in a else []))
        ones: Any = a.get("other")
        require(op == "and" and isinstance(ones, int) and 0 < ones < 256 and not ones & (ones + 1))
        require(ones <= torch.iinfo(a["type"]).max)  # In int8, 255 is -1.
        return e("sub", x, e("mul", _shifted(e, x, {"other": ones.bit_length()}), ones + 1))

    return rule


def _shifted(e: Emitter, x: Any, a: Arguments) -> Value:
    require(isinstance(a["other"], int) and 0 <= a["other"] < 8)
    return e("floor", e("mul", x, 2.0 ** -a["other"]))


def _converted(e: Emitter, x: Any, a: Arguments) -> Value:
    """To an integer type only from one that it holds."""
    require(a["type"] in (*FLOATS, torch.bool) or (a["type"] not in BYTES and is_exact(x) and x.dtype not in FLOATS))
    if a["type"] == torch.bool:
        return e.as_mask(x)
    return e.rounded(x) if a["is_internal"] else _cast(e, x, a["type"])


def _cast(e: Emitter, x: Any, dtype: torch.dtype) -> Value:
    """The rounding of a cast that the reference spells out is part of the operator."""
    return e.rounded(x) if isinstance(x, Value) and x.dtype == dtype else e.narrowed(x, dtype)


def _counting(e: Emitter, x: Any, a: Arguments) -> Value:
    require(a.get("start", 0) == 0 and a.get("step", 1) == 1 and a["type"] not in BYTES)
    e.sizes.quotient(a["shape"][0], e.sizes.amount(a["end"]), Poly.of(1))
    return e.narrowed(e.position(a["shape"], 0), a["type"])


def _triangle(keeps: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        row = e.position(x.shape, -2)
        return e(
            "where", e(keeps, e.position(x.shape, -1), e("add", row, a["diagonal"]) if a["diagonal"] else row), x, 0
        )

    return rule


def _filled(value: Any) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        for size, dim in zip(a["size"], a["shape"], strict=True) if "size" in a else ():
            e.sizes.quotient(dim, e.sizes.amount(size), Poly.of(1))
        return e.narrowed(a.get("fill_value", value), a["type"])

    return rule


_UNARY = (
    "neg",
    "abs",
    "exp",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "erf",
    "sqrt",
    "rsqrt",
    "sigmoid",
    "sin",
    "cos",
)
_SHIFTS, _CASTS = ("__rshift__", "bitwise_right_shift"), ("_to_copy", "convert_element_type")
ON_INTEGERS = (*_SHIFTS, *_CASTS, "bitwise_and", "arange", "clone")
RULES: dict[str, Rule] = {
    **{op: lambda e, x, a, op=op: e(op, x) for op in _UNARY},
    **{op: _binary(op) for op in ("add", "sub", "mul", "maximum", "minimum")},
    **{op: _comparison(op) for op in COMPARISONS},
    **{f"{kind}_{op}": _logic(op) for kind in ("logical", "bitwise") for op in LOGIC},
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _clamp),
    **dict.fromkeys(_CASTS, _converted),
    **dict.fromkeys(_SHIFTS, _shifted),
    **dict.fromkeys(("clone", "contiguous", "lift_fresh_copy"), lambda e, x, a: e.as_float(x)),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full"), _filled(0)),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _filled(1)),
    "copy": lambda e, x, a: e.expand(_cast(e, a["src"], a["type"]), a["shape"]),
    "floor": lambda e, x, a: e("floor", e.narrowed(x, a["type"])),
    "div": _divide,
    "pow": _power,
    "mish": _mish,
    "reciprocal": lambda e, x, a: e("div", 1, x),
    "relu": lambda e, x, a: e("at_least", x, 0),
    "exp2": lambda e, x, a: e("exp", e("mul", x, math.log(2))),
    "log2": lambda e, x, a: e("mul", e("log", x), 1 / math.log(2)),
    "isnan": lambda e, x, a: e("ne", x, x),
    "where": lambda e, x, a: e("where", x, a["self"], a["other"]),
    "scalar_tensor": lambda e, x, a: e.narrowed(x, a["type"]),
    "arange": _counting,
    "tril": _triangle("le"),
    "triu": _triangle("ge"),
}
