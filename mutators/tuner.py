"""Trying other values for the parameters that a kernel file declares."""

import ast
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..evaluators import SearchSpace
from ..tasks.source import bound_names, span

NEARNESS = 1.5  # How strongly settings near the parent's are preferred.


class Tuner:
    """Climbs from an elite: near settings first, and in the end every one that the file allows."""

    def __init__(self, store: Store, search_space: Callable[[str], SearchSpace]) -> None:
        self._store, self._search_space = store, search_space
        self._spaces: dict[bytes, SearchSpace] = {}

    def ask(self, parent: Candidate, rng: np.random.Generator) -> Proposal | None:
        source = self._store.source(parent.id)
        if not (node := _params_node(source)):
            return None
        family = hashlib.sha256(with_params(source, {}).encode()).digest()
        if family not in self._spaces:
            self._spaces[family] = self._search_space(source)
        space = self._spaces[family]
        current = read_params(source) or space.params
        others = [each for each in space.allowed if each != current]
        keys = [NEARNESS * _distance(each, current, space) - rng.gumbel() for each in others]
        start, end = span(source, node)
        inherited = {name: gene for name, gene in parent.genes.items() if name == "schedule"}
        for params in (others[i] for i in np.argsort(keys)):
            if self._store.find(text := source[:start] + _literal(params) + source[end:]) is None:
                changes = ", ".join(f"{name}={value}" for name, value in params.items() if value != current.get(name))
                return Proposal(text, "tuner", (parent.id,), changes, inherited)
        return None


def read_params(source: str) -> dict[str, Any]:
    """PARAMS, if it is written as a plain dict."""
    try:
        params = ast.literal_eval(_params_node(source) or "{}")
    except (ValueError, TypeError):
        return {}
    return params if isinstance(params, dict) else {}


def with_params(source: str, params: Mapping[str, Any]) -> str:
    """`source` with another value for PARAMS, and nothing else changed."""
    if not (node := _params_node(source)):
        return source
    start, end = span(source, node)
    return source[:start] + _literal(params) + source[end:]


def _params_node(source: str) -> ast.expr | None:
    assignments = [each for each in ast.parse(source).body if isinstance(each, ast.Assign | ast.AnnAssign)]
    return next((each.value for each in assignments if bound_names(each) == {"PARAMS"}), None)


def _literal(params: Mapping[str, Any]) -> str:
    def key(name: str) -> str:
        return f'"{name}"' if name.isidentifier() else repr(name)

    return "{" + ", ".join(f"{key(name)}: {value!r}" for name, value in params.items()) + "}"


def _distance(a: Mapping[str, Any], b: Mapping[str, Any], space: SearchSpace) -> float:
    """One for each parameter that differs, and a little more for each choice that lies between."""
    total = 0.0
    for name, values in space.choices.items():
        if (first := a.get(name)) != (second := b.get(name)):
            total += 1 + (
                abs(values.index(first) - values.index(second)) / 3 if first in values and second in values else 0
            )
    return total
