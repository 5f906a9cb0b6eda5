"""The containers that a reference returns its tensors in, and the Python that builds them again."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from .values import NotLowered, is_literal


@dataclass(frozen=True)
class Container:
    kind: type
    keys: tuple[Any, ...] | None  # None for a sequence.
    items: tuple["Container | None", ...]  # None stands for a leaf.


@dataclass(frozen=True)
class ResultForm:
    """An expression with a {} for each leaf. It needs `imports`, and the task's module-level `names`."""

    text: str
    names: frozenset[str]
    imports: frozenset[str]


def flatten(result: Any) -> tuple[list[Any], Container | None]:
    """The leaves, and what holds them. Unlike pytree, it needs no class to be registered."""
    if isinstance(result, Mapping):
        keys, items = tuple(result), list(result.values())
    elif dataclasses.is_dataclass(result):
        keys = tuple(field.name for field in dataclasses.fields(result))
        items = [getattr(result, key) for key in keys]
    elif isinstance(result, tuple | list):
        keys, items = None, result
    else:
        return [result], None
    parts = [flatten(item) for item in items]
    return [leaf for leaves, _ in parts for leaf in leaves], Container(type(result), keys, tuple(c for _, c in parts))


def result_form(container: Container | None, module: ModuleType) -> ResultForm:
    """A class that a kernel file cannot name or construct gives way to its built-in base. Raises NotLowered."""
    names, imports = set[str](), set[str]()

    def text(container: Container | None) -> str:
        if container is None:
            return "{}"
        kind, keys, items = container.kind, container.keys, [text(item) for item in container.items]
        if not is_literal(keys):
            raise NotLowered("the reference returns a dict whose keys are not plain values")
        plain = _literal(container, items)
        if kind in (tuple, list, dict):
            return plain
        own_name = next((name for name, value in vars(module).items() if value is kind), None)
        arguments = _constructor_arguments(container, items) if own_name or _is_importable(kind, module) else None
        if arguments is None:
            if not issubclass(kind, tuple | list | Mapping):
                raise NotLowered(f"the reference returns a {kind.__name__}, which synthesis cannot construct")
            return plain
        if own_name:
            names.add(own_name)
            return f"{own_name}({arguments})"
        imports.add(kind.__module__)
        return f"{kind.__module__}.{kind.__qualname__}({arguments})"

    return ResultForm(text(container), frozenset(names), frozenset(imports))


def _literal(container: Container, items: Sequence[str]) -> str:
    if container.keys is not None:
        keys = (repr(key).replace("{", "{{").replace("}", "}}") for key in container.keys)
        return "{{" + ", ".join(f"{key}: {item}" for key, item in zip(keys, items, strict=True)) + "}}"
    if issubclass(container.kind, list):
        return f"[{', '.join(items)}]"
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _is_importable(kind: type, task_module: ModuleType) -> bool:
    module = sys.modules.get(kind.__module__)
    if module in (None, task_module) or kind.__module__.partition(".")[0] in ("__main__", "kernelqd"):
        return False
    return functools.reduce(lambda at, name: getattr(at, name, None), kind.__qualname__.split("."), module) is kind


def _constructor_arguments(container: Container, items: Sequence[str]) -> str | None:
    """In the first way of calling the class that keeps its arguments as they are."""
    probes = [torch.empty(0) for _ in items]
    for arguments, construct in _constructor_calls(container, items, probes):
        with contextlib.suppress(Exception):  # The constructor is the user's own code.
            leaves, made = flatten(construct())
            if made and made.keys == container.keys and list(map(id, leaves)) == list(map(id, probes)):
                return arguments
    return None


def _constructor_calls(
    container: Container, items: Sequence[str], probes: list[Any]
) -> Iterator[tuple[str, Callable[[], Any]]]:
    kind: Any = container.kind
    if (keys := container.keys) is None:
        yield ", ".join(items), lambda: kind(*probes)
        yield _literal(container, items), lambda: kind(probes)
        return
    named = dict(zip(keys, probes, strict=True))
    if dataclasses.is_dataclass(container.kind):
        yield ", ".join(f"{key}={item}" for key, item in zip(keys, items, strict=True)), lambda: kind(**named)
    yield _literal(container, items), lambda: kind(named)
    yield f"**{_literal(container, items)}", lambda: kind(**named)
