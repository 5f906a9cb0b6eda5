"""A fused kernel, as loops and terms that any target language can be printed from."""

import math
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch

from .graph import COMPARISONS, LOGIC, REDUCTIONS, Dim, Value


@dataclass(frozen=True, eq=False)
class Term:
    """One value at a point of the loops. `op` is a primitive of the Graph, or "load", whose detail is an Operand."""

    op: str
    args: tuple["Term", ...] = ()
    axes: frozenset[int] = frozenset()  # Those that it varies along.
    detail: Any = None


@dataclass(frozen=True)
class Operand:
    """A tensor that a kernel reads or writes, seen as having one dimension for each of `axes`."""

    value: Value
    axes: tuple[int, ...]
    is_strided: bool = False  # Its last dimension is dense, and the others have strides of their own.


@dataclass(frozen=True, eq=False)
class Kernel:
    """Loops over `axes`, of which the last is innermost in memory, and at most one is reduced."""

    axes: tuple[tuple[Dim, ...], ...]  # Each is a run of dimensions that all operands step through as one.
    reduced: int | None
    stores: tuple[tuple[Operand, Term], ...]
    product: Value | None = None  # The matrix product whose epilogue the terms are.

    @property
    def last(self) -> int:
        return len(self.axes) - 1

    @property
    def family(self) -> Literal["pointwise", "rows", "columns", "product"]:
        if self.reduced is None:
            return "product" if self.product else "pointwise"
        return "rows" if self.reduced == self.last else "columns"

    @property
    def terms(self) -> list[Term]:
        return list(walk(term for _, term in self.stores))

    @property
    def loads(self) -> list[Operand]:
        return list(dict.fromkeys(term.detail for term in self.terms if term.op == "load"))

    @property
    def numbers(self) -> list[Term]:
        """Those that are only known when it is called."""
        return [term for term in self.terms if term.op in ("scalar", "count")]

    def size(self, axes: Iterable[int]) -> int:
        """At the task's own sizes."""
        return math.prod(dim[0] for axis in axes for dim in self.axes[axis])

    def stages(self, riders: Container[Term] = ()) -> dict[Term, int]:
        """For each term, how many passes must end before it can be computed. `riders` take no pass of their own."""
        stage: dict[Term, int] = {}
        for term in self.terms:
            stage[term] = max((stage[each] for each in term.args), default=0) + (
                is_accumulated(term) and term not in riders
            )
        return stage


def is_accumulated(term: Term) -> bool:
    return term.op in REDUCTIONS - {"pick"}


def is_mask(term: Term) -> bool:
    return term.op in COMPARISONS | LOGIC or (term.op == "load" and term.detail.value.dtype == torch.bool)


def walk(roots: Iterable[Term], stop: Iterable[Term] = (), below: Container[Term] = ()) -> Iterator[Term]:
    """Each term under `roots` once, after its arguments, without those in `stop` or what only they need.

    Those in `below` are given, but not their arguments.
    """
    seen = set(stop)

    def visit(term: Term) -> Iterator[Term]:
        if term not in seen:
            seen.add(term)
            for each in () if term in below else term.args:
                yield from visit(each)
            yield term

    for root in roots:
        yield from visit(root)
