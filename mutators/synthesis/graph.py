"""A whole computation."""

from dataclasses import dataclass, field
from typing import Any

from .constants import Constant
from .containers import ResultForm
from .poly import Poly
from .sizes import Sizes
from .values import Code, Order, Value, values_in


@dataclass(frozen=True)
class Memory:
    """What the reference shows of its tensors' memory, to its caller or to PyTorch's operators."""

    orders: dict[Value, Order] = field(default_factory=dict)  # Any other value is contiguous, if it is ever stored.
    shared: set[Value] = field(default_factory=set)  # Several outputs are views of each.
    strides: dict[Value, tuple[Poly | Code, ...]] = field(default_factory=dict)  # Other strides must be declined.
    offsets: dict[Value, int] = field(default_factory=dict)  # So must other storage offsets.


@dataclass(frozen=True)
class Graph:
    values: list[Value]  # Each after its arguments.
    arguments: dict[str, Any]  # Of forward: a Value, a literal that is built in, or Code for a number that varies.
    results: list[Any]  # Values and literals.
    form: ResultForm  # The containers that the reference returns them in.
    sizes: Sizes
    settings: dict[str, Any]  # The constructor's arguments whose values are built in.
    writes: dict[Value, Value]  # The inputs that the reference changes in place, and what each holds in the end.
    memory: Memory
    constants: list[Constant]

    @property
    def outputs(self) -> tuple[Value, ...]:
        return values_in([self.results, list(self.writes.values())])
