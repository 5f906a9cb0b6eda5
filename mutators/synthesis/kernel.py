"""A fused kernel, as loops and terms that any target language can be printed from."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import torch

from .poly import Poly
from .values import COMPARISONS, CONTRACTIONS, COSTLY, LOGIC, REDUCTIONS, Value

Family = Literal["pointwise", "rows", "columns", "product", "attention"]
# The detail of a subtraction that must not be fused with the product before it. Where a row's maximum or mean is taken
# off, the product's rounding error would be left over, and at large magnitudes it dwarfs the result.
UNFUSED = "unfused"


@dataclass(frozen=True, eq=False)
class Term:
    """One value at a point of the loops. `op` is a primitive of the Graph, or "load".

    The detail of a load is an Operand, and that of a position an Access. A load with an argument reads only where that
    mask holds.
    """

    op: str
    args: tuple["Term", ...] = ()
    axes: frozenset[Any] = frozenset()  # Those that it varies along.
    detail: Any = None


@dataclass(frozen=True)
class Access:
    """A number that grows by a stride with each step along each of a kernel's axes."""

    strides: tuple[Poly, ...]
    offset: Poly

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, stride in enumerate(self.strides) if stride)


@dataclass(frozen=True)
class Operand(Access):
    """The elements of a contiguous tensor that a kernel reads or writes."""

    value: Value


@dataclass(frozen=True, eq=False)
class Kernel:
    """Loops over `axes`. Vectors run along the last; before it come the reduced ones, and before those the others.

    A product's last three are its rows, its depth and its columns. Attention has its keys before its depth.
    """

    axes: tuple[Poly, ...]  # Their sizes.
    reduced: tuple[int, ...]
    stores: tuple[tuple[Operand, Term], ...]

    @property
    def last(self) -> int:
        return len(self.axes) - 1

    @cached_property
    def contraction(self) -> Term | None:
        return next((term for term in self.terms if term.op in CONTRACTIONS), None)

    @property
    def family(self) -> Family:
        if self.contraction:
            return "product" if self.contraction.op == "product" else "attention"
        return "pointwise" if not self.reduced else "rows" if self.last in self.reduced else "columns"

    @cached_property
    def terms(self) -> list[Term]:
        return list(walk(term for _, term in self.stores))

    @cached_property
    def loads(self) -> list[Operand]:
        return list(dict.fromkeys(term.detail for term in self.terms if term.op == "load"))

    @cached_property
    def leading(self) -> int | None:
        """The kept axis that is outermost in what it stores."""
        strides = self.stores[0][0].strides
        kept = [axis for axis in self.stores[0][0].axes if axis not in self.reduced]
        return max(kept, key=lambda axis: (strides[axis] * self.axes[axis]).magnitude, default=None)

    @property
    def elements(self) -> Poly:
        return Poly.product(self.axes)

    def size(self, axes: Iterable[int]) -> int:
        """At the task's own sizes."""
        return Poly.product(self.axes[axis] for axis in axes).at()

    def work(self) -> float:
        """Roughly the instructions that scalar code would take, at the task's own sizes."""
        return sum(cost([term]) * self.size(term.axes) for term in self.terms) + self.elements.at() / 2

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


def cost(terms: Iterable[Term]) -> int:
    return sum(8 if term.op in COSTLY else 2 if term.op == "load" else bool(term.args) for term in terms)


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
