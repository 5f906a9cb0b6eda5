"""A call of a printed function, as the Python around it sees it."""

from dataclasses import dataclass

from .graph import Code, Value
from .poly import Poly


@dataclass(frozen=True)
class Packed:
    """A matrix of depth by columns in a weight, which `prepare` lays out in panels."""

    value: Value
    shape: tuple[Poly, Poly]
    strides: tuple[Poly, Poly]
    offset: Poly


Argument = Value | Packed | Poly | Code  # A tensor, packed weights, an integer or a float.


@dataclass(frozen=True)
class Launch:
    function: str
    arguments: list[Argument]
    results: list[Value]  # Those of the arguments that it writes.
    may_fail: bool = False  # It returns whether a label was out of range.
