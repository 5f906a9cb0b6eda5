"""Arithmetic on a definition's axes. Its text is data: it is read as a tree, and only arithmetic is written again."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

MAX_CHARACTERS = 200
MAX_VALUE = 2**63

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else MAX_VALUE,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


def evaluate(expression: str, axes: Mapping[str, int]) -> int | float:
    """Raises ValueError, with the reason, for anything but arithmetic and one comparison on `axes`."""

    def value(node: ast.expr) -> int | float:
        match node:
            case ast.Constant(int(number) | float(number)):
                result = number
            case ast.Name(name) if name in axes:
                result = axes[name]
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                result = _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                result = _OPERATORS[type(op)](value(left), value(right))
            case _:
                raise ValueError(f"{ast.unparse(node)!r} is not arithmetic on the axes before it")
        if isinstance(result, complex) or not abs(result) < MAX_VALUE:
            raise ValueError("its value is out of range")
        return result

    if len(expression) > MAX_CHARACTERS:
        raise ValueError(f"it is longer than the limit of {MAX_CHARACTERS} characters")
    try:
        return value(ast.parse(expression.strip(), mode="eval").body)
    except (SyntaxError, ArithmeticError) as error:
        raise ValueError(error.args[0]) from None


def rewritten(expression: str, names: Mapping[str, str]) -> str:
    """An expression that `evaluate` has accepted, with the task's name for each axis."""
    tree = ast.parse(expression.strip(), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names[node.id]
    return ast.unparse(tree)
