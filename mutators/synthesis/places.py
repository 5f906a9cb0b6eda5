"""Where a kernel's loops stand in a tensor: an index for each dimension, which is affine in the loops' axes."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .poly import ONE, Poly

MOST_UNROLLED = 8  # Copies of a kernel's body.


class Again(Exception):
    """An axis has been split, unrolled or reversed, so the kernel must be gathered anew."""


@dataclass(frozen=True, eq=False)
class Axis:
    key: tuple[Hashable, ...]  # The same in each attempt at a kernel.
    size: Poly
    number: int


@dataclass(frozen=True)
class Index:
    steps: tuple[tuple[Axis, Poly], ...] = ()
    offset: Poly = Poly()  # noqa: RUF009 - it is frozen

    def __add__(self, other: "Index") -> "Index":
        steps = dict(self.steps)
        for axis, step in other.steps:
            steps[axis] = steps.get(axis, Poly()) + step
        ordered = sorted((each for each in steps.items() if each[1]), key=lambda each: each[0].number)
        return Index(tuple(ordered), self.offset + other.offset)

    def __mul__(self, factor: Poly | int) -> "Index":
        return Index(tuple((axis, step * factor) for axis, step in self.steps), self.offset * factor)

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis, _ in self.steps]

    def at(self, turns: Mapping[Axis, int]) -> "Index":
        """With the unrolled axes at these turns."""
        if not any(axis in turns for axis, _ in self.steps):
            return self
        offset = sum((step * turns[axis] for axis, step in self.steps if axis in turns), self.offset)
        return Index(tuple(each for each in self.steps if each[0] not in turns), offset)

    def lies_below(self, size: Poly) -> bool:
        """Whether it is surely from zero to `size` - 1."""
        reaches = [step * (axis.size - 1) for axis, step in self.steps]
        falls = [reach for reach, (_, step) in zip(reaches, self.steps, strict=True) if step.at() < 0]
        lowest = sum(falls, self.offset)
        highest = sum(reaches, self.offset) - sum(falls, Poly())
        return lowest.is_surely_natural and (size - 1 - highest).is_surely_natural


Place = tuple[Index, ...]


def axes_of(place: Iterable[Index]) -> set[Axis]:
    return {axis for index in place for axis in index.axes}


def flat(place: Sequence[Index], sizes: Sequence[Poly]) -> Index:
    """The element's number in a contiguous tensor."""
    total = Index()
    for index, size in zip(place, sizes, strict=True):
        total = total * size + index
    return total


def counting(axes: Sequence[Axis]) -> Index:
    return flat([Index(((axis, ONE),)) for axis in axes], [axis.size for axis in axes])


class Axes:
    """Makes one kernel's axes. What it learns of them lasts from one attempt to the next."""

    def __init__(self) -> None:
        self._inner_sizes: dict[tuple, Poly] = {}
        self._unrolled: set[tuple] = set()
        self._reversed: set[tuple] = set()
        self.all: list[Axis] = []

    def new(self, key: tuple[Hashable, ...], size: Poly) -> list[Axis]:
        """Those that run along one dimension, the outermost first."""
        if size == ONE:
            return []
        if (inner := self._inner_sizes.get(key)) and (outer := size.over(inner)):
            return self.new((*key, "outer"), outer) + self.new((*key, "inner"), inner)
        self.all.append(Axis(key, size, len(self.all)))
        return self.all[-1:]

    def along(self, axes: Sequence[Axis]) -> Index:
        if len(axes) == 1 and axes[0].key in self._reversed:
            return Index(((axes[0], ONE * -1),), axes[0].size - 1)
        return counting(axes)

    def is_unrolled(self, axis: Axis) -> bool:
        return axis.key in self._unrolled

    def turns(self, axes: Iterable[Axis]) -> Iterator[dict[Axis, int]]:
        unrolled = list(filter(self.is_unrolled, axes))
        for turns in itertools.product(*(range(axis.size.at()) for axis in unrolled)):
            yield dict(zip(unrolled, turns, strict=True))

    @property
    def copies(self) -> int:
        return Poly.product(axis.size for axis in self.all if self.is_unrolled(axis)).at()

    def unroll(self, axes: Sequence[Axis]) -> None:
        """Raises Again, unless that would make too many copies."""
        more = Poly.product(axis.size for axis in axes).constant
        if more and more * self.copies <= MOST_UNROLLED:
            self._unrolled |= {axis.key for axis in axes}
            raise Again

    def reverse(self, axis: Axis) -> None:
        """Raises Again, unless that has been tried."""
        if axis.key not in self._reversed:
            self._reversed.add(axis.key)
            raise Again

    def digits(self, index: Index, sizes: Sequence[Poly]) -> list[Index] | None:
        """The inverse of `flat`, if it is affine. Raises Again if it will be once an axis has been split."""
        if len(sizes) == 1:
            return [index]
        base = sizes[-1]
        high = tuple((axis, over) for axis, step in index.steps if (over := step.over(base)))
        carried = sum(filter(None, (part.over(base) for part in index.offset.parts())), Poly())
        low = index + Index(high, carried) * base * -1
        if low.lies_below(base):
            outer = self.digits(Index(high, carried), sizes[:-1])
            return outer and [*outer, low]
        for axis, step in low.steps:
            inner = base.over(step) if len(step.terms) == 1 and step.at() > 0 else None
            if inner and axis.size.over(inner) and inner not in (ONE, axis.size) and not self.is_unrolled(axis):
                self._inner_sizes[axis.key] = inner
                raise Again
        return None
