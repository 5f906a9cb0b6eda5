"""Terms as statements on vectors."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from .kernel import UNFUSED, Term, is_mask, walk
from .names import Names
from .values import SCANS

_INFIX = {"or": "|", "and": "&", "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_INFIX |= {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_BINDING = {"add": 2, "sub": 2, "mul": 3, "div": 3}  # All the others are always bracketed.
ATOM = 5
LONGEST_INLINE = 56


@dataclass(frozen=True)
class Expression:
    text: str
    binding: int = ATOM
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
    return Expression(f"-{text}", 4, True) if math.copysign(1, value) < 0 else Expression(text, ATOM, True)


class Block:
    """The statements of one scope, in C++. A term gets a name if it is used twice, is long, or outlives the block.

    With a `scope`, its names differ from those that other blocks give the same terms.
    """

    def __init__(
        self,
        names: Names,
        known: Mapping[Term, Expression],
        leaf: Callable[[Term, list[Expression]], Expression],
        scope: Hashable = None,
    ) -> None:
        self.lines: list[str] = []
        self.known = dict(known)
        self._names, self._leaf, self._scope = names, leaf, scope

    def compute(self, roots: Iterable[Term], named: Iterable[Term] = ()) -> None:
        roots, named = list(roots), set(named)
        remaining = list(walk(roots, stop=self.known))
        uses = Counter([*roots, *(each for term in remaining for each in term.args)])
        for term in remaining:
            args = [self.known[each] for each in term.args]
            is_plain = args and term.op not in ("load", *SCANS)
            op = "difference" if term.detail is UNFUSED else term.op
            expression = self._applied(op, args) if is_plain else self._leaf(term, args)
            is_simple = term.op == "constant" or expression.text.isidentifier()
            if not is_simple and (
                uses[term] > 1 or term in named or term.op in SCANS or len(expression.text) > LONGEST_INLINE
            ):
                self.define(term, expression, "mask" if is_mask(term) else "float" if expression.is_scalar else "vec")
            else:
                self.known[term] = expression

    def hoist(self, roots: Iterable[Term], axes: Collection[int]) -> None:
        """Compute here, outside the loops over `axes`, what `roots` need that varies along none of them."""
        terms = walk(roots := list(roots), stop=self.known)
        wanted = [each for term in terms if term.axes.intersection(axes) for each in term.args] + roots
        fixed = [term for term in wanted if term.axes.isdisjoint(axes)]
        self.compute(fixed, named=fixed)

    def define(self, term: Term, expression: Expression, kind: str = "vec", name: str = "t") -> None:
        name = self._names((self._scope, term), name)
        self.lines.append(self.statement(kind, name, expression.text))
        self.known[term] = Expression(name, is_scalar=expression.is_scalar)

    # Another language replaces these three.

    def statement(self, kind: str, name: str, text: str) -> str:
        return f"{kind} {name} = {text};"

    def function(self, op: str, args: list[Expression]) -> Expression:
        return Expression(f"{'select' if op == 'where' else op}({', '.join(map(self.tensor, args))})")

    def tensor(self, expression: Expression) -> str:
        return expression.vector

    def _applied(self, op: str, args: list[Expression]) -> Expression:
        if op in ("neg", "not"):
            return Expression(("-" if op == "neg" else "~") + args[0].within(ATOM), 4, args[0].is_scalar)
        if op not in _INFIX:
            return self.function(op, args)
        left, right = args
        binding = _BINDING.get(op, 0)
        if not binding and left.is_scalar:
            left = Expression(self.tensor(left))
        text = f"{left.within(binding or 1)} {_INFIX[op]} {right.within(binding + 1)}"
        return Expression(text, binding, left.is_scalar and right.is_scalar)
