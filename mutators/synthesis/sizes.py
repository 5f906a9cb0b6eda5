"""How a graph's dimensions follow from one another.

Traces show only that two sizes were equal at three settings. So wherever an operator derives a size, its formula is
kept as a Relation: the kernel file computes the size by it, or checks it and declines.
"""

import contextlib
import copy
from collections.abc import Generator, Sequence
from dataclasses import dataclass

from torch.utils._pytree import tree_leaves

from .poly import Dim, Poly
from .values import LAYOUTS, Code, Value, require


@dataclass(frozen=True)
class Relation:
    dim: Dim | None  # What `code` gives. None if `code` is a condition to decline on.
    code: Code
    amount: Poly | None = None  # What `code` stands for or, in a condition, what must not be negative.


class Sizes:
    def __init__(self, traces: int, names: dict[Dim, str]) -> None:
        self.traces, self.names = traces, names  # The task's own names for dimensions.
        self.relations: list[Relation] = []
        self.origins: dict[Dim, Value] = {}  # The first tensor whose shape has it.
        self._products: dict[Dim, Poly] = {}  # Those that are known to be products of others.
        self._is_fixed: dict[Dim, bool] = {}  # For each that is known: whether the weights alone give it.

    def of(self, size: Poly | Dim | int) -> Poly:
        """In dimensions that have no factors, so that sizes which must be equal compare equal."""
        products = self._products
        return Poly.of(size).replaced(lambda dim: self.of(products[dim]) if dim in products else Poly.of(dim))

    def series(self, size: Poly) -> Dim:
        return tuple(size.at(trace) for trace in range(self.traces))

    def is_known(self, dim: Dim) -> bool:
        return len(set(dim)) == 1 or dim in self._is_fixed

    def are_fixed(self, dims: Sequence[Dim]) -> bool:
        return all(len(set(dim)) == 1 or self._is_fixed.get(dim) for dim in dims)

    def is_fixed(self, code: Code) -> bool:
        return self.are_fixed(code.dims) and bool(code.dims or code.text.startswith(("self.", "getattr(")))

    def read_from(self, tensor: Value) -> None:
        for dim in tensor.shape:
            if not self.is_known(dim):
                self.origins[dim], self._is_fixed[dim] = tensor, tensor.is_fixed

    def relate(self, dim: Dim, code: Code, amount: Poly | None = None) -> None:
        relation = Relation(dim, code, amount)
        is_trivial = code.text.isdecimal() or (code.text in ("{}", "{0}") and code.dims == (dim,))
        if relation not in self.relations and not is_trivial and (code.dims or len(set(dim)) > 1):
            require(all(map(self.is_known, code.dims)))
            self.relations.append(relation)
            self._is_fixed.setdefault(dim, self.is_fixed(code))

    def amount(self, given: object) -> Poly:
        """An operator's integer argument, which must have one sign at all sizes."""
        if not isinstance(given, Code):
            require(isinstance(given, int))
            return Poly.of(given)  # pyright: ignore[reportArgumentType]
        is_negative = given.series[0] < 0
        dim = tuple(-size if is_negative else size for size in given.series)
        require(all(type(size) is int and size > 0 for size in dim))
        is_new = not self.is_known(dim)
        self.relate(dim, Code(f"-({given.text})", given.dims) if is_negative else given)
        if is_new:  # Every dimension is taken to be one or more.
            self.decline_if(Code("{} < 1", (dim,)))
        return Poly.of(dim) * (-1 if is_negative else 1)

    def quotient(self, dim: Dim, total: Poly, parts: Poly) -> None:
        """`dim` is `total` over `parts`, rounded down."""
        require(dim == tuple(a // b for a, b in zip(self.series(total), self.series(parts), strict=True)))
        if (exact := self.of(total).over(self.of(parts))) is None:
            above = "({})" if len(total.terms) > 1 else "{}"
            below = "{}" if parts.constant or parts == Poly.of(parts.dims[0]) else "({})"
            self.relate(dim, Code.of(f"{above} // {below}", total, parts))
        elif exact != self.of(dim):
            self.relate(dim, Code.of("{}", total if parts.constant == 1 else exact), exact)

    def equate(self, dims: Sequence[Dim], others: Sequence[Dim]) -> None:
        """The two multiply to the same, as in a reshape. One of `others` may be new."""
        total, new = Poly.product(dims), [dim for dim in others if not self.is_known(dim)]
        require(len(new) <= 1)
        for dim in new:
            rest = Poly.product(each for each in others if each != dim)
            self.quotient(dim, total, rest)
            self._factor(dim, self.of(total).over(self.of(rest)))
        if self.of(total) != self.of(Poly.product(others)):
            self.decline_if(Code.of("{} != {}", Poly.product(others), total))
            for lone, factors in ((dims, others), (others, dims)):
                if len(lone) == 1 and self.of(Poly.product(lone)) != self.of(Poly.product(factors)):
                    self._factor(lone[0], self.of(Poly.product(factors)))

    def require_natural(self, amount: Poly) -> None:
        require(min(self.series(amount)) >= 0)
        if not self.of(amount).is_surely_natural:
            more = sum((part for part in amount.parts() if part.terms[0][1] > 0), Poly())
            self.decline_if(Code.of("{} < {}", more, more - amount), amount)

    def decline_if(self, condition: Code, amount: Poly | None = None) -> None:
        if condition.dims and (relation := Relation(None, condition, amount)) not in self.relations:
            self.relations.append(relation)

    def follows(self, relation: Relation) -> bool:
        """Whether the checks of products, some of which came later, make this check needless."""
        if relation.amount is None:
            return False
        amount = self.of(relation.amount)
        return amount == self.of(relation.dim) if relation.dim else amount.is_surely_natural

    @contextlib.contextmanager
    def undone_on_failure(self) -> Generator[None]:
        before = {name: copy.copy(part) for name, part in vars(self).items()}
        try:
            yield
        except BaseException:
            vars(self).update(before)
            raise

    def _factor(self, dim: Dim, factors: Poly | None) -> None:
        if factors and len(set(dim)) > 1 and dim not in self._products and dim not in factors.dims:
            self._products[dim] = factors


def is_fixed(value: Value, sizes: Sizes) -> bool:
    """Whether `prepare` can make it: as a call on weights, or as a view of one that PyTorch can make."""
    if value.op not in LAYOUTS or not value.call:
        return value.is_fixed
    codes = [each for each in tree_leaves(value.call.args) if isinstance(each, Code) and each.dims]
    return is_fixed(value.call.args[0], sizes) and all(map(sizes.is_fixed, codes))
