"""Sizes, strides and offsets as polynomials in a task's dimensions."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

# A dimension is its size in each trace of the reference. Two that are equal in all are the same dimension.
Dim = tuple[int, ...]
Factors = tuple[Dim, ...]


def is_unit(dim: Dim) -> bool:
    return all(size == 1 for size in dim)


@dataclass(frozen=True)
class Poly:
    terms: tuple[tuple[Factors, int], ...] = ()  # Sorted, each with a coefficient that is not zero.

    @classmethod
    def of(cls, given: "Poly | Dim | int") -> "Poly":
        if isinstance(given, Poly):
            return given
        if isinstance(given, tuple) and len(set(given)) > 1:
            return cls((((given,), 1),))
        return cls._gathered([((), given[0] if isinstance(given, tuple) else given)])

    @classmethod
    def product(cls, factors: Iterable["Poly | Dim"]) -> "Poly":
        return math.prod(map(cls.of, factors), start=cls.of(1))

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: "Poly | int") -> "Poly":
        return self._gathered([*self.terms, *Poly.of(other).terms]) if other else self

    def __sub__(self, other: "Poly | int") -> "Poly":
        return self + Poly.of(other) * -1

    def __mul__(self, other: "Poly | int") -> "Poly":
        pairs = ((a, b) for a in self.terms for b in Poly.of(other).terms)
        return self._gathered((tuple(sorted(a[0] + b[0])), a[1] * b[1]) for a, b in pairs)

    @property
    def constant(self) -> int | None:
        return None if any(factors for factors, _ in self.terms) else sum(times for _, times in self.terms)

    @property
    def dims(self) -> list[Dim]:
        return list(dict.fromkeys(dim for factors, _ in self.terms for dim in factors))

    @property
    def is_surely_natural(self) -> bool:
        """Whether it is zero or more for any dimensions of one or more."""
        return all(times > 0 for factors, times in self.terms if factors) and sum(n for _, n in self.terms) >= 0

    @property
    def magnitude(self) -> int:
        """For ordering: its largest absolute value in any trace."""
        return max(abs(self.at(trace)) for trace in range(max(map(len, self.dims), default=1)))

    def at(self, trace: int = 0) -> int:
        """The first trace has the task's own sizes."""
        return sum(times * math.prod(dim[trace] for dim in factors) for factors, times in self.terms)

    def over(self, divisor: "Poly") -> "Poly | None":
        """None unless it divides without a rest at any size. `divisor` has one term."""
        ((removed, by),) = divisor.terms
        if any(times % by or Counter(removed) - Counter(factors) for factors, times in self.terms):
            return None
        left = (((Counter(factors) - Counter(removed)).elements(), times // by) for factors, times in self.terms)
        return self._gathered((tuple(sorted(factors)), times) for factors, times in left)

    def shared_with(self, other: "Poly") -> "Poly":
        """The greatest common divisor of two that have one term each."""
        ((a, m),), ((b, n),) = self.terms, other.terms
        return Poly(((tuple(sorted((Counter(a) & Counter(b)).elements())), math.gcd(m, n)),))

    def parts(self) -> list["Poly"]:
        return [Poly((term,)) for term in self.terms]

    def replaced(self, meaning: Callable[[Dim], "Poly"]) -> "Poly":
        return sum((Poly.product(map(meaning, factors)) * times for factors, times in self.terms), Poly())

    def text(self, name: Callable[[Dim], str]) -> str:
        """In Python or C."""
        products = [(times, list(map(name, factors))) for factors, times in self.terms]
        products.sort(key=lambda each: (each[0] < 0, not each[1]))
        return added(
            " * ".join([str(n)] * (n != 1 or not names) + names).replace("-1 * ", "-") for n, names in products
        )

    @classmethod
    def _gathered(cls, terms: Iterable[tuple[Factors, int]]) -> Self:
        sums: dict[Factors, int] = {}
        for factors, times in terms:
            sums[factors] = sums.get(factors, 0) + times
        return cls(tuple(sorted(each for each in sums.items() if each[1])))


ONE = Poly.of(1)


def added(texts: Iterable[str]) -> str:
    return " + ".join(each for each in texts if each not in ("", "0")).replace("+ -", "- ") or "0"


def multiplied(index: str, amount: str) -> str:
    if amount in ("1", "-1"):
        return amount[:-1] + index
    is_sum = " + " in amount or " - " in amount
    return (
        f"{index} * ({amount})" if is_sum else f"-{index} * {amount[1:]}" if amount[0] == "-" else f"{index} * {amount}"
    )
