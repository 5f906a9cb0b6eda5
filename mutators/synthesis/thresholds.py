"""Values that are compared with one of their own elements, as in `p >= p.topk(4).values[:, -1:]`.

Two computations of such a value may differ in their rounding, and an element would then be unequal to itself. So it
is computed once and stored, and the selection and the comparison both read it from memory.
"""

from collections.abc import Container, Iterable

from .values import COMPARISONS, LAYOUTS, ROUNDINGS, Value

_MOVES = {*LAYOUTS, *ROUNDINGS.values(), "copy", "statistic"}
_KEEPS_TIES = {*_MOVES, "add", "sub", "mul", "div", "neg", "abs", "where", "maximum", "minimum", "at_least", "at_most"}
_SELECTS = {"call", "max", "min", "pick"}


def compared_with_themselves(values: Iterable[Value]) -> set[Value]:
    found: set[Value] = set()
    for comparison in (value for value in values if value.op in (*COMPARISONS, "floor")):
        compared = _reached(comparison.args, _KEEPS_TIES)
        selected = _reached(
            [arg for value in compared if value.op in _SELECTS for arg in value.args], _MOVES | _SELECTS
        )
        common = {value for value in compared & selected if value.op not in LAYOUTS and _is_computed(value)}
        found |= common - _reached([arg for value in common if value.op in _MOVES for arg in value.args], _MOVES)
    return found


def _is_computed(value: Value) -> bool:
    return (
        _is_computed(value.args[0])
        if value.op in _MOVES
        else bool(value.args) and value.op not in (*_SELECTS, "stored")
    )


def _reached(starts: Iterable[Value], through: Container[str]) -> set[Value]:
    """`starts`, and the arguments of each value found whose primitive is one of `through`."""
    found, pending = set[Value](), list(starts)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += value.args if value.op in through else ()
    return found
