"""Finding the source of the user's classes and functions, in files and in notebooks' cells."""

import ast
import contextlib
import inspect
import linecache
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any


class Unwritable(Exception):
    """The value has no form as Python text."""


def is_installed(module_name: str) -> bool:
    """Whether a task can import it wherever it runs. The user's own files, editable installs too, are copied in."""
    top = module_name.partition(".")[0]
    if top in sys.stdlib_module_names or top in ("torch", "numpy"):
        return top != "__main__"
    file = getattr(sys.modules.get(module_name), "__file__", None)
    folders = [sysconfig.get_path("purelib"), *site.getsitepackages(), site.getusersitepackages()]
    return top != "__main__" and bool(file) and any(Path(str(file)).is_relative_to(each) for each in folders)


def definition_of(value: Any) -> tuple[ast.ClassDef | ast.FunctionDef | ast.Lambda, dict[str, Any]]:
    """Its syntax tree, and the values of the names around it."""
    functions = list(_functions_of(value))
    module = sys.modules.get(value.__module__)
    scope = dict(vars(module)) if module else {}
    for function in functions:
        scope |= function.__globals__ | closure_of(function)
    if isinstance(value, type):
        files = [*(each.__code__.co_filename for each in functions), getattr(module, "__file__", None) or ""]
        lines = {each.__code__.co_firstlineno for each in functions if each.__code__.co_filename == files[0]}
        found = [node for node in _nodes(files[0]) if isinstance(node, ast.ClassDef) and node.name == value.__name__]
        found = [node for node in found if all(node.lineno <= line <= (node.end_lineno or 0) for line in lines)]
    else:
        found = [node for node in _nodes(functions[0].__code__.co_filename) if _defines(node, functions[0])]
    if not found:
        raise Unwritable(f"the source of {value.__qualname__} cannot be found")
    return found[-1], scope  # pyright: ignore[reportReturnType]


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            values[name] = cell.cell_contents
    return {name: value for name, value in values.items() if name != "__class__"}


def _functions_of(value: Any) -> Iterator[FunctionType]:
    """Without their decorators. Those that a dataclass generates stand in no file."""
    for member in vars(value).values() if isinstance(value, type) else [value]:
        function = inspect.unwrap(getattr(member, "fget", None) or getattr(member, "__func__", member))
        is_own = isinstance(function, FunctionType) and function.__qualname__.startswith(value.__qualname__)
        if is_own and (member is value or function.__code__.co_filename != "<string>"):
            yield function  # pyright: ignore[reportReturnType]


def _nodes(file: str) -> Iterator[ast.AST]:
    with contextlib.suppress(SyntaxError):
        yield from ast.walk(ast.parse("".join(linecache.getlines(file))))


def _defines(node: ast.AST, function: FunctionType) -> bool:
    code = function.__code__
    if isinstance(node, ast.FunctionDef):
        return node.name == code.co_name and (node.decorator_list or [node])[0].lineno == code.co_firstlineno
    if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
        return (node.body.lineno, node.body.end_lineno, node.body.col_offset, node.body.end_col_offset) in set(
            code.co_positions()
        )
    return False
