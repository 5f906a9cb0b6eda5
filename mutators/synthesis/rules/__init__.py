"""How each PyTorch operator becomes primitives. An operator with no rule stays a PyTorch call."""

import functools
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from torch.fx import Node

from ..alignment import origin
from ..emitter import Emitter
from ..values import ELEMENTS, FLOATS, LAYOUTS, LEAVES, Call, NotLowered, Shape, Value, require, values_in
from . import arithmetic, contractions, layouts, reductions, windows
from .rule import Rule

Result = tuple[Shape, torch.dtype]

# A schedule can leave any family but the first to PyTorch.
FAMILIES: dict[str, dict[str, Rule]] = {
    "core": arithmetic.RULES | reductions.RULES | layouts.RULES,
    "products": contractions.PRODUCTS,
    "attention": contractions.ATTENTION,
    "windows": windows.RULES,
    "scans": reductions.SCANS,
}


def lower_operator(emit: Emitter, node: Node, call: Call, results: list[Result], left_out: Collection[str]) -> Any:
    """The Value of an operator, or a tuple of them. Raises NotLowered, having added nothing."""
    operator: Any = node.target
    name = operator.overloadpacket.__name__
    given = {each.name: each.default_value for each in operator._schema.arguments}
    given |= dict(zip(given, call.args, strict=False)) | call.kwargs
    x: Any = next(iter(given.values()), None)
    if name in ("alias", "detach"):
        return x
    rules = [family[name] for title, family in FAMILIES.items() if name in family and title not in left_out]
    require(rules and all(dtype in ELEMENTS for _, dtype in results))
    shapes = [shape for shape, _ in results] + [each.shape for each in values_in([call.args, call.kwargs])]
    require(not any(0 in dim for shape in shapes for dim in shape))
    require(name in _ON_INTEGERS or results[0][1] in (*FLOATS, torch.bool))
    is_several, start = isinstance(node.meta.get("val"), tuple | list), len(emit.values)
    used: list[Any] = [user.args[1] for user in node.users if user.users] if is_several else [0]
    facts = {"call": call, "shape": results[0][0], "shapes": [shape for shape, _ in results], "type": results[0][1]}
    facts["is_internal"] = any(origin(argument) == origin(node) for argument in node.all_input_nodes)
    try:
        with emit.sizes.undone_on_failure():
            made = rules[0](emit, x, given | facts | {"used": used})
            parts = made if isinstance(made, tuple) else (made,)
            require(max(used, default=0) < len(parts))
            pairs = zip(parts, results, strict=False)
            finish = functools.partial(_finished, emit, start, node.name)
            done = parts if name in layouts.VIEWS else [finish(part, *result) for part, result in pairs]
    except NotLowered:
        del emit.values[start:]
        raise
    if not is_several and name in layouts.VIEWS and done[0] is not x:
        return emit.add(replace(done[0], call=call))
    return tuple(done) if is_several else done[0]


def is_given(x: Value) -> bool:
    """Whether it may share memory with an input or a weight."""
    return x.op in ("input", "weight") or ((x.op in LAYOUTS or bool(x.call and x.call.is_view)) and is_given(x.args[0]))


def _finished(emit: Emitter, start: int, name: str, value: Value, shape: Shape, dtype: torch.dtype) -> Value:
    """With the operator's shape and dtype, and apart from all values before `start`, as a new tensor is.

    The dtype only matters if the value is ever stored.
    """
    value = emit.reshape(value, shape) if value.shape else emit.expand(value, shape)
    if value.dtype == dtype and value.source.op not in (*LEAVES, "constant") and value in emit.values[start:]:
        return value
    value = emit.as_mask(value) if dtype == torch.bool else emit.as_float(value)
    return emit.add(Value("copy", (value,), shape, dtype, name.strip("_")))


# Their rules see to it that float32 holds their results exactly.
_ON_INTEGERS = {*layouts.VIEWS, *arithmetic.ON_INTEGERS, "argmax", "argmin", "stack", "cat"}
