"""When two kernel files are the same kernel."""

import ast
import functools
import hashlib
import re
from collections.abc import Collection, Iterable

from ..tasks.source import bound_names

_CPP_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\n|[^\s"'/]+|\S)""", re.DOTALL)


@functools.lru_cache(1024)
def source_digest(source: str) -> str:
    """The same for files that differ only in comments, docstrings, indentation and blank lines."""
    try:
        tree = _without_docstrings(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _digest(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and 'extern "C"' in node.value:
            lines = " ".join(filter(None, _CPP_TOKEN.findall(node.value))).split("\n")
            node.value = "\n".join(filter(None, map(str.strip, lines)))
    return _digest(ast.dump(tree))


def program_digest(source: str, compiled: Collection[str], binaries: Iterable[bytes]) -> str:
    """The same for files with the same Python, whose `compiled` strings and parameters give the same binaries."""
    tree = _without_docstrings(ast.parse(source))
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node.value in compiled:
            node.value = ""
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "cpp":
            node.args, node.keywords = [], []
    if not any(getattr(node, "id", None) == "PARAMS" and not bound_names(node) for node in ast.walk(tree)):
        tree.body = [each for each in tree.body if bound_names(each) != {"PARAMS"}]  # Only the compiler reads them.
    return _digest(ast.dump(tree), *(hashlib.sha256(binary).hexdigest() for binary in binaries))


def _without_docstrings(tree: ast.Module) -> ast.Module:
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            del node.body[0]
    return tree


def _digest(*parts: str) -> str:
    return hashlib.sha256("".join(parts).encode(errors="replace")).hexdigest()[:32]
