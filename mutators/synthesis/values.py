"""The nodes of a computation: a few primitives, and PyTorch calls. They say nothing of any target language."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .poly import Dim, Poly

Shape = tuple[Dim, ...]
Order = tuple[int, ...]  # A tensor's dimensions as they lie in memory, the outermost first.

LEAVES = {"input", "weight", "call"}  # Tensors that exist before any kernel needs them.
LAYOUTS = {"view", "reshape"}  # They only say where elements are found.
REDUCTIONS = {"sum", "max", "min", "pick"}  # They keep the reduced dimensions, at size one. "pick" takes one element.
SCANS = {"cumsum", "cumprod"}
CONTRACTIONS = {"product", "attention"}
HEAVY = REDUCTIONS | SCANS | CONTRACTIONS  # They have loops of their own, and are never computed twice.
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
LOGIC = {"and", "or", "not"}
COSTLY = {
    "exp",
    "exp_nonpositive",
    "expm1",
    "log",
    "log1p",
    "tanh",
    "erf",
    "sigmoid",
    "sqrt",
    "rsqrt",
    "div",
    "sin",
    "cos",
}
FLOATS = (torch.float32, torch.float16, torch.bfloat16)  # All are computed on in float32.
ROUNDINGS = {torch.bfloat16: "as_bfloat16", torch.float16: "as_half"}  # The primitives that round to them.
BYTES = (torch.uint8, torch.int8)  # So are these, exactly.
ELEMENTS = (*FLOATS, *BYTES, torch.bool, torch.int32, torch.int64)  # All that a kernel can read.


class NotLowered(Exception):
    """Synthesis has no rule for this. The message says what, for the user."""


def require(condition: object) -> None:
    if not condition:
        raise NotLowered


@dataclass(frozen=True)
class Code:
    """A Python expression, whose value in each trace is `series`. Each {} stands for one of `dims`."""

    text: str
    dims: tuple[Dim, ...] = ()
    series: tuple[Any, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, text: str, *polys: Poly) -> "Code":
        """Each {} in `text` stands for one of `polys`."""
        dims = list(dict.fromkeys(dim for each in polys for dim in each.dims))
        texts = [each.text(lambda dim: f"{{{dims.index(dim)}}}") for each in polys]
        return cls(text.format(*texts), tuple(dims))


@dataclass(frozen=True)
class Call:
    """A PyTorch operator, or "getitem". Its arguments hold literals, Code and Values."""

    function: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    is_view: bool = False


@dataclass(frozen=True)
class Stride:
    """The index along one dimension of a view's source: `offset`, plus each of the view's indices times its step."""

    steps: Mapping[int, int]
    offset: Poly = Poly()  # noqa: RUF009 - it is frozen


@dataclass(frozen=True, eq=False)
class Value:
    """What `detail` holds depends on `op`.

    input, weight: the Python expression for it     constant: a float. scalar: Code. count: the dimensions multiplied
    sum, max, min: the reduced positions            pick: the position, and the label to ignore
    cumsum, cumprod, stack, position: a position    view: a Stride for each dimension of its argument
    pad: where its first argument begins in each dimension; the second shows everywhere else
    stored: nothing. It is its argument, which must be read from memory
    statistic: nothing. It is its argument, which is stored in the place of its sums if those do not fit a kernel
    product: nothing. It takes [..., m, k] and [..., k, n]
    attention: nothing. It takes [..., m, k], [..., n, k], [..., n, e], and a bias [..., m, n].
        If causal, it takes a mask in the place of the bias, and then m's positions
    """

    op: str
    args: tuple["Value", ...]
    shape: Shape
    dtype: torch.dtype | None  # None for what is not one tensor.
    name: str
    detail: Any = None
    call: Call | None = None  # How PyTorch makes it: for calls, the reference's own views, and `contiguous`.
    is_fixed: bool = False  # It follows from the weights alone, so `prepare` can make it.

    @property
    def source(self) -> "Value":
        """What it is a view of, or itself."""
        return self.args[0].source if self.op in LAYOUTS else self


def values_in(tree: Any) -> tuple[Value, ...]:
    return tuple(dict.fromkeys(leaf for leaf in tree_leaves(tree) if isinstance(leaf, Value)))


def is_literal(value: Any) -> bool:
    return all(leaf is None or type(leaf) in (bool, int, float, str, torch.dtype) for leaf in tree_leaves(value))
