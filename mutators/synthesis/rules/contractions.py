"""Matrix products, and what is made of them: distances and attention."""

import math
import re
from typing import Any

import torch

from ..emitter import Emitter
from ..poly import Poly, is_unit
from ..values import FLOATS, Code, Value, require
from .rule import Arguments, Rule

SKINNY = 2  # With no more rows or columns than this, a tile would be mostly empty.
DIRECT_DISTANCES = 25  # Up to this many points on both sides, PyTorch takes differences, which is more exact.


def product(e: Emitter, left: Any, right: Any) -> Value:
    """As torch.matmul, but a vector's dimension is kept. A skinny one is a sum, unless its weights can be packed."""
    require(all(isinstance(each, Value) and each.dtype in FLOATS and each.shape for each in (left, right)))
    left = e.unsqueeze(left, 0) if len(left.shape) == 1 else left
    right = e.unsqueeze(right, 1) if len(right.shape) == 1 else right
    (depth, cols), is_shared = right.shape[-2:], all(map(is_unit, right.shape[:-2]))
    rows = math.prod(dim[0] for dim in (left.shape[:-1] if is_shared else left.shape[-2:-1]))
    is_packed = is_shared and right.source.is_fixed
    if is_unit(depth) or cols[0] <= SKINNY or (rows <= SKINNY and not is_packed):
        terms = e("mul", e.unsqueeze(left, -2), e.unsqueeze(e.transpose(right), -3))
        return e.reshape(e.reduce("sum", terms, -1), terms.shape[:-1])
    shape = (*e.broadcast(left.shape[:-2], right.shape[:-2]), left.shape[-2], cols)
    return e.add(Value("product", (left, right), shape, torch.float32, "product"))


def _linear(e: Emitter, x: Any, a: Arguments) -> Value:
    require(len(a["weight"].shape) == 2)
    made = product(e, x, e.transpose(a["weight"]))
    return made if a["bias"] is None else e("add", made, a["bias"])


def _added(first: str, second: str) -> Rule:
    def rule(e: Emitter, x: Any, a: Arguments) -> Value:
        require(a["beta"] == a["alpha"] == 1)
        return e("add", product(e, a[first], a[second]), x)

    return rule


def _einsum(e: Emitter, equation: Any, a: Arguments) -> Value:
    """Of two operands with no repeated letter, and none that is summed over in one alone."""
    found = re.fullmatch(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)", equation.replace(" ", ""))
    require(found and all(len(set(each)) == len(each) for each in found.groups()))
    assert found
    (left, right, result), (x, y) = found.groups(), a["tensors"]
    sizes = dict(zip(left + right, x.shape + y.shape, strict=True))
    require({*left} ^ {*right} <= {*result} and x.shape == tuple(map(sizes.get, left)))
    batch, rows, cols = ([n for n in result if (n in left, n in right) == kind] for kind in ((1, 1), (1, 0), (0, 1)))
    depth = [each for each in left if each not in result]

    def matrices(value: Value, letters: str, *sides: list[str]) -> Value:
        ordered = e.permute(value, [letters.index(each) for side in (batch, *sides) for each in side])
        joined = (e.sizes.series(Poly.product(map(sizes.__getitem__, side))) for side in sides)
        return e.reshape(ordered, (*map(sizes.__getitem__, batch), *joined))

    made, order = product(e, matrices(x, left, rows, depth), matrices(y, right, depth, cols)), batch + rows + cols
    return e.permute(e.reshape(made, tuple(map(sizes.__getitem__, order))), list(map(order.index, result)))


def _distances(e: Emitter, x: Any, a: Arguments) -> Value:
    y, mode = a["x2"], a["compute_mode"]
    require(a["p"] == 2 and mode in (None, 0, 1))
    if mode != 1:
        rows = Poly.of(x.shape[-2]), Poly.of(y.shape[-2])
        require(max(each.at() for each in rows) > DIRECT_DISTANCES)
        e.sizes.decline_if(Code.of(f"{{}} <= {DIRECT_DISTANCES} and {{}} <= {DIRECT_DISTANCES}", *rows))
    own, other = (e.reduce("sum", e("mul", each, each), -1) for each in (x, y))
    squares = e("add", e("sub", own, e("mul", 2, product(e, x, e.transpose(y)))), e.transpose(other))
    return e("sqrt", e("at_least", squares, 0))


def _attention(e: Emitter, query: Any, a: Arguments) -> Value:
    key, value, bias = a["key"], a["value"], a["attn_mask"]
    require(not a["dropout_p"] and len(query.shape) == len(key.shape) == len(value.shape) >= 2)
    require(not any(map(is_unit, (*key.shape[-2:], value.shape[-1]))))
    scale = a["scale"] if a["scale"] is not None else Code("{} ** -0.5", (query.shape[-1],))
    scores = (*query.shape[:-1], key.shape[-2])
    if a["is_causal"]:
        require(bias is None and not is_unit(query.shape[-2]))
        bias = e("le", e.position(scores, -1), e.position(scores, -2))
    elif bias is not None and bias.dtype == torch.bool:  # PyTorch adds such a mask, so a NaN comes through it.
        bias = e("where", bias, 0, -math.inf)
    else:
        bias = e.as_float(0 if bias is None else bias)
    query, bias = e("mul", query, scale), e.expand(bias, scores)
    if a["enable_gqa"] and query.shape[-3] != key.shape[-3]:  # The heads that share a key head get a dimension.
        heads = key.shape[-3], tuple(q // k for q, k in zip(query.shape[-3], key.shape[-3], strict=True))
        query, bias = (e.reshape(each, (*each.shape[:-3], *heads, *each.shape[-2:])) for each in (query, bias))
        key, value = e.unsqueeze(key, -3), e.unsqueeze(value, -3)
    require(e.broadcast(*(each.shape[:-2] for each in (query, key, value))) == query.shape[:-2])
    args = query, key, value, bias, *([e.position(bias.shape, -2)] if a["is_causal"] else [])
    return e.add(Value("attention", args, (*query.shape[:-1], value.shape[-1]), torch.float32, "attended"))


ATTENTION: dict[str, Rule] = {"scaled_dot_product_attention": _attention}
PRODUCTS: dict[str, Rule] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), lambda e, x, a: product(e, x, a["call"].args[1])),
    "linear": _linear,
    "addmm": _added("mat1", "mat2"),
    "baddbmm": _added("batch1", "batch2"),
    "einsum": _einsum,
    "cdist": _distances,
}
