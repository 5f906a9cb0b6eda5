"""A reference that samples, as a function of its random numbers, so that a kernel's samples can be compared."""

import ast
from collections.abc import Iterator

from ...conf import UsageError
from ..source import span
from .code import Edit, edited, require_function

INSTRUCTIONS = (
    "- {noise}, float32 with the shape of the probabilities. Exponential random numbers: a row's sample is the argmax "
    "of its kept probabilities divided by its row of {noise}."
)


def samples(source: str) -> bool:
    return any(map(_is_multinomial, ast.walk(ast.parse(source))))


def with_noise(source: str, noise: str, subject: str) -> str:
    """`run` with one more parameter, from which it takes the numbers that `torch.multinomial` would draw.

    The argmax of probabilities over exponential noise has their distribution. Unlike a search in their running sum, it
    seldom depends on rounding. A call in a loop over `range` samples that row, and any other samples all rows.
    """
    run = require_function(tree := ast.parse(source), "run", subject)

    def edits(node: ast.AST, rows: list[str]) -> Iterator[Edit]:
        match node:
            case ast.For(ast.Name(row), ast.Call(ast.Name("range"))):
                rows = [*rows, row]
            case ast.Call(_, [weights, ast.Constant(1)]) if _is_multinomial(node) and len(rows) <= 1:
                own = f"{noise}[{rows[0]}]" if rows else noise
                yield *span(source, node), f"torch.argmax(({ast.unparse(weights)}) / {own}, -1, keepdim=True)"
                return
        for child in ast.iter_child_nodes(node):
            yield from edits(child, rows)

    found = list(edits(run, []))
    if len(found) != sum(map(_is_multinomial, ast.walk(tree))) or not run.args.args or run.args.defaults:
        raise UsageError(
            f"{subject} is random in a way that cannot be made an input. That needs torch.multinomial(weights, 1) "
            "in run itself, for all rows or in one loop over them, and no defaults among run's parameters."
        )
    end = span(source, run.args.args[-1])[1]  # pyright: ignore[reportArgumentType]
    return edited(source, [*found, (end, end, f", {noise}")])


def _is_multinomial(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "torch.multinomial"
