"""Reading and rewriting a kernel file's PARAMS."""

import ast
import contextlib
import functools
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..evaluators.build.identity import cut_params
from ..tasks.source import bound_names, span


@dataclass(frozen=True)
class Tunable:
    """A kernel file, cut around the value of its PARAMS."""

    before: str
    params: dict[str, Any]  # Empty unless they are written as a plain dict.
    after: str

    @functools.cached_property
    def family(self) -> str:
        """The same for files that differ in PARAMS alone."""
        return hashlib.sha256((self.before + self.after).encode(errors="replace")).hexdigest()[:16]

    def at(self, params: Mapping[str, Any]) -> str:
        def key(name: str) -> str:
            return f'"{name}"' if name.isidentifier() else repr(name)

        literal = ", ".join(f"{key(name)}: {value!r}" for name, value in params.items())
        return f"{self.before}{{{literal}}}{self.after}"


@functools.lru_cache(512)
def tunable(source: str) -> Tunable | None:
    """None for a file that has no PARAMS, or is not Python."""
    before, params, after = cut_params(source)
    if params not in ("", "{}") and (family := tunable(f"{before}{{}}{after}")) and family.before == before:
        with contextlib.suppress(SyntaxError, ValueError, TypeError):  # The file is parsed once for all its settings.
            if isinstance(values := ast.literal_eval(params), dict) and family.after == after:
                return Tunable(before, values, after)
    try:
        assignments = [each for each in ast.parse(source).body if isinstance(each, ast.Assign | ast.AnnAssign)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not (node := next((each.value for each in assignments if bound_names(each) == {"PARAMS"}), None)):
        return None
    try:
        params = ast.literal_eval(node)
    except (ValueError, TypeError):
        params = {}
    start, end = span(source, node)
    return Tunable(source[:start], params if isinstance(params, dict) else {}, source[end:])


def read_params(source: str) -> dict[str, Any]:
    return dict(file.params) if (file := tunable(source)) else {}


def with_params(source: str, params: Mapping[str, Any]) -> str:
    """`source` with another value for PARAMS, and nothing else changed."""
    return file.at(params) if (file := tunable(source)) else source
