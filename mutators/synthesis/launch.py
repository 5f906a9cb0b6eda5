"""A call of a printed function, as the Python around it sees it."""

from dataclasses import dataclass

from .poly import ONE, Poly
from .sizes import Sizes
from .values import Code, Value


@dataclass(frozen=True)
class Packed:
    """A matrix of depth by columns in a weight, which `prepare` lays out in panels."""

    value: Value
    shape: tuple[Poly, Poly]
    strides: tuple[Poly, Poly]
    offset: Poly

    def as_whole(self, sizes: Sizes) -> str | None:
        """What makes the matrix of the weight, if it is all of it: nothing, or a transpose."""
        own = tuple(map(sizes.of, self.value.shape))
        forms = {(self.shape, (self.shape[1], ONE)): "", (self.shape[::-1], (ONE, self.shape[0])): ".T"}
        return forms.get((own, self.strides))

    def is_fixed(self, sizes: Sizes) -> bool:
        dims = [dim for each in (*self.shape, *self.strides, self.offset) for dim in each.dims]
        return self.as_whole(sizes) is not None or sizes.are_fixed(dims)


Argument = Value | Packed | Poly | Code  # A tensor, packed weights, an integer or a float.


@dataclass(frozen=True)
class Launch:
    function: str
    arguments: list[Argument]
    results: list[Value]  # Those of the arguments that it writes.
    may_fail: bool = False  # It returns whether a label was out of range.
