"""Making a file's imports work from inside a package."""

import ast
from collections.abc import Collection

from ..tasks.source import span


def relocated(source: str, helpers: Collection[str]) -> str:
    """`source`, importing the runtime and the task's helpers from the package that it now lies in."""
    edits = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and not node.level and node.module in {"kernelqd.runtime", *helpers}:
            module = "_runtime" if node.module == "kernelqd.runtime" else f"_helper_{node.module}"
            edits.append((*span(source, node), ast.unparse(ast.ImportFrom(module, node.names, level=1))))
        elif isinstance(node, ast.Import) and any(alias.name in helpers for alias in node.names):
            statements = [
                f"from . import _helper_{alias.name} as {alias.asname or alias.name}"
                if alias.name in helpers
                else ast.unparse(ast.Import([alias]))
                for alias in node.names
            ]
            edits.append((*span(source, node), "; ".join(statements)))
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source
