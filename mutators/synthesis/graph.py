"""A whole computation."""

from dataclasses import dataclass
from typing import Any

from .sizes import Sizes
from .values import Value, values_in


@dataclass(frozen=True)
class Graph:
    values: list[Value]  # Each after its arguments.
    arguments: dict[str, Any]  # Of forward: a Value, a literal that is built in, or Code for a number that varies.
    result: Any  # Values and literals, in the tuples, lists and dicts that the reference returns them in.
    sizes: Sizes
    settings: dict[str, Any]  # The constructor's arguments whose values are built in.
    writes: dict[Value, Value]  # The inputs that the reference changes in place, and what each holds in the end.

    @property
    def outputs(self) -> tuple[Value, ...]:
        return values_in([self.result, list(self.writes.values())])
