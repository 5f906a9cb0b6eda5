"""The computation, as a graph of a few primitives and of PyTorch calls. It says nothing of any target language."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

# A dimension is its size in each trace of the reference. Two that are equal in all are the same dimension.
Dim = tuple[int, ...]

LEAVES = {"input", "weight", "call"}  # Tensors that exist before any kernel needs them.
NUMBERS = {"constant", "scalar", "count"}  # A literal; a Python expression; the product of some dimensions.
REDUCTIONS = {"sum", "max", "min", "pick"}  # They keep the reduced dimensions, at size one. "pick" takes one element.
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
LOGIC = {"and", "or", "not"}
COSTLY = {"exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "sqrt", "rsqrt", "div"}
FLOATS = (torch.float32, torch.float16, torch.bfloat16)  # All are computed on in float32.


class NotLowered(Exception):
    """Synthesis has no rule for this. The message says what, for the user."""


def is_unit(dim: Dim) -> bool:
    return all(size == 1 for size in dim)


@dataclass(frozen=True)
class Code:
    """A Python expression, as an argument of a call. Each {} stands for one of `values`."""

    text: str
    values: tuple["Value", ...] = ()


@dataclass(frozen=True)
class Call:
    """A PyTorch operator, or "getitem". Its arguments hold literals, Code and Values."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_view: bool = False


@dataclass(frozen=True, eq=False)
class Value:
    """What `detail` holds depends on `op`.

    input, weight: the Python expression for it     constant, scalar, count: as NUMBERS says
    sum, max, min: the reduced positions            pick: the label to ignore
    view: for each dimension of its argument, its position here, or None if it has size one
    product: whether the weight is stored as (out, in). The arguments are the activations and the weight
    """

    op: str
    args: tuple["Value", ...]
    shape: tuple[Dim, ...]
    dtype: torch.dtype | None  # None for what is not one tensor.
    name: str
    detail: Any = None
    call: Call | None = None  # How PyTorch makes it: for calls, views and products.
    strides: tuple[int, ...] | None = None  # Of a leaf, as traced.


@dataclass(frozen=True)
class Graph:
    values: list[Value]  # Each after its arguments.
    arguments: dict[str, Any]  # Of forward: a Value, a literal that is built in, or Code for a number that varies.
    result: Any  # Values and literals, in the tuples, lists and dicts that the reference returns them in.
    dim_names: dict[Dim, str]  # The task's own names for dimensions.
    settings: dict[str, Any]  # The constructor's arguments whose values are built in.


def values_in(tree: Any) -> tuple[Value, ...]:
    """The Values among some arguments, those inside Code too."""
    leaves = [each for leaf in tree_leaves(tree) for each in (leaf.values if isinstance(leaf, Code) else [leaf])]
    return tuple(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, Value)))


def is_literal(value: Any) -> bool:
    return all(leaf is None or type(leaf) in (bool, int, float, str, torch.dtype) for leaf in tree_leaves(value))
