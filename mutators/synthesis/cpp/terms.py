"""Terms as C++ statements on simd.h's vectors."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ..graph import COMPARISONS, LOGIC
from ..kernel import Term, walk
from ..names import Names

_INFIX = {"or": "|", "and": "&", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INFIX |= {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BINDING = {"add": 2, "sub": 2, "mul": 3, "div": 3}  # All the others are always bracketed.
_ATOM = 5
LONGEST_INLINE = 56


@dataclass(frozen=True)
class Expression:
    text: str
    binding: int = _ATOM
    is_scalar: bool = False  # A float, not a vector.

    @property
    def vector(self) -> str:
        return f"splat({self.text})" if self.is_scalar else self.text

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def constant(value: float) -> Expression:
    with np.errstate(over="ignore"):
        size = np.float32(abs(value))
    text = "QNAN" if math.isnan(size) else "INF" if math.isinf(size) else f"{size!s}f"
    return Expression(f"-{text}", 4, True) if math.copysign(1, value) < 0 else Expression(text, _ATOM, True)


class Block:
    """The statements of one scope. A term gets a name if it is used twice, is long, or outlives the block."""

    def __init__(self, names: Names, known: Mapping[Term, Expression], leaf: Callable[[Term], Expression]) -> None:
        self.lines: list[str] = []
        self.known = dict(known)
        self._names, self._leaf = names, leaf

    def compute(self, roots: Iterable[Term], named: Iterable[Term] = ()) -> None:
        roots, named = list(roots), set(named)
        remaining = list(walk(roots, stop=self.known))
        uses = Counter([*roots, *(each for term in remaining for each in term.args)])
        for term in remaining:
            expression = _applied(term, [self.known[each] for each in term.args]) if term.args else self._leaf(term)
            is_simple = term.op == "constant" or expression.text.isidentifier()
            if not is_simple and (uses[term] > 1 or term in named or len(expression.text) > LONGEST_INLINE):
                self.define(term, expression, "mask" if is_mask(term) else "float" if expression.is_scalar else "vec")
            else:
                self.known[term] = expression

    def define(self, term: Term, expression: Expression, kind: str = "vec", name: str = "t") -> None:
        name = self._names(term, name)
        self.lines.append(f"{kind} {name} = {expression.text};")
        self.known[term] = Expression(name, is_scalar=expression.is_scalar)


def is_mask(term: Term) -> bool:
    return term.op in COMPARISONS | LOGIC or (term.op == "load" and term.detail.value.dtype == torch.bool)


def _applied(term: Term, args: list[Expression]) -> Expression:
    if term.op in ("neg", "not"):
        return Expression(("-" if term.op == "neg" else "~") + args[0].within(_ATOM), 4, args[0].is_scalar)
    if term.op not in _INFIX:
        function = "select" if term.op == "where" else term.op
        return Expression(f"{function}({', '.join(each.vector for each in args)})")
    left, right = args
    binding = _BINDING.get(term.op, 0)
    if not binding and left.is_scalar:
        left = Expression(left.vector)
    text = f"{left.within(binding or 1)} {_INFIX[term.op]} {right.within(binding + 1)}"
    return Expression(text, binding, left.is_scalar and right.is_scalar)
