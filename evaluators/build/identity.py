"""When two kernel files are the same kernel."""

import ast
import functools
import hashlib
import re
from collections.abc import Collection, Iterable
from typing import Any

from ...tasks.source import bound_names

_CPP_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\n|[^\s"'/]+|\S)""", re.DOTALL)
_DOCUMENTED = ast.Module, ast.ClassDef, ast.FunctionDef
_PARAMS = re.compile(r"\nPARAMS\b[^=\n]*= *(\{[^{}]*\})")


def cut_params(source: str) -> tuple[str, str, str]:
    """Before, at and after the braces of PARAMS. It is a quick guess, for what is read once for all settings."""
    found = _PARAMS.search(source)
    return (source[: found.start(1)], found[1], source[found.end(1) :]) if found else (source, "", "")


def source_digest(source: str) -> str:
    """The same for files that differ only in comments, docstrings, indentation and blank lines."""
    before, params, after = cut_params(source)
    return _digest(_meaning(before + ("{}" if params else "") + after), _meaning(params))


@functools.lru_cache(512)
def _meaning(source: str) -> str:
    try:
        parts: list[Any] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _digest(source)
    words = []
    for part in parts:  # It grows. This is several times as fast as ast.walk and ast.dump.
        if isinstance(part, ast.AST):
            words.append(type(_without_docstring(part)).__name__)
            parts += [getattr(part, name, None) for name in part._fields]
        elif type(part) is list:
            words.append(len(part))
            parts += part
        else:
            words.append(_cpp_tokens(part) if type(part) is str and 'extern "C"' in part else part)
    return _digest(repr(words))


def _cpp_tokens(source: str) -> str:
    lines = " ".join(filter(None, _CPP_TOKEN.findall(source))).split("\n")
    return "\n".join(filter(None, map(str.strip, lines)))


def program_digest(source: str, compiled: Collection[str], binaries: Iterable[bytes]) -> str:
    """The same for files with the same Python, whose `compiled` strings and parameters give the same binaries."""
    tree = ast.parse(source)
    for node in map(_without_docstring, ast.walk(tree)):
        if isinstance(node, ast.Constant) and node.value in compiled:
            node.value = ""
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) == "cpp":
            node.args, node.keywords = [], []
    if not any(getattr(node, "id", None) == "PARAMS" and not bound_names(node) for node in ast.walk(tree)):
        tree.body = [node for node in tree.body if bound_names(node) != {"PARAMS"}]  # Only the compiler reads them.
    return _digest(ast.dump(tree), *(hashlib.sha256(binary).hexdigest() for binary in binaries))


def _without_docstring(node: ast.AST) -> ast.AST:
    if isinstance(node, _DOCUMENTED) and ast.get_docstring(node, clean=False) is not None:
        del node.body[0]
    return node


def _digest(*parts: str) -> str:
    return hashlib.sha256("".join(parts).encode(errors="replace")).hexdigest()[:32]
