"""A model's attributes other than its weights. A kernel, made from the constructor's arguments, takes them as given."""

import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np
import torch
from torch import nn

from .routes import LITERALS

Settings = dict[tuple[str, str], Any]  # By a module's path and an attribute's name.

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_NAMESPACES = ("types.SimpleNamespace", "argparse.Namespace")


def settings_of(model: nn.Module) -> Settings:
    """By value, so that a later change inside a list or an object shows."""
    settings: Settings = {}
    for path, module in model.named_modules():
        settings[path, "__class__"] = type(module).__name__ if path else ""
        for name, value in attributes_of(module).items():
            settings[path, name] = tuple(value.shape) if isinstance(value, torch.Tensor) else _frozen(value, ())
    settings.pop(("", "forward"), None)  # A wrapper around the drop-in's own.
    return settings


def changed_setting(model: nn.Module, before: Settings) -> str | None:
    """The name of one, if there is any. A new attribute counts only if the model's code names it."""
    now = settings_of(model)
    named = _names_in_code(model) if now.keys() - before.keys() else set()
    for path, name in now | before:
        is_read = (path, name) in before or name == "__class__" or name in named
        if is_read and now.get((path, name), ...) != before.get((path, name), ...):
            return path if name == "__class__" else f"{path}.{name}".lstrip(".")
    return None


def attributes_of(module: nn.Module) -> dict[str, Any]:
    """Its classes' too."""
    found = {name: value for kind in own_classes(module)[::-1] for name, value in vars(kind).items()}
    found = {name: value for name, value in found.items() if not hasattr(value, "__get__")} | vars(module)
    ours = ("_kernel", "kernel_usage", "__", "_abc_")
    return {name: value for name, value in found.items() if not (name in _OF_EVERY_MODULE or name.startswith(ours))}


def own_classes(module: nn.Module) -> list[type]:
    """Without PyTorch's and the runtime's."""
    return [kind for kind in type(module).__mro__[:-1] if not kind.__module__.startswith(("torch.", f"{__package__}."))]


def contents(value: Any) -> Mapping[Any, Any] | list[Any] | tuple[Any, ...] | set[Any] | None:
    """What a container or a configuration object holds. None for anything else, such as a logger or a function."""
    if isinstance(value, dict | list | tuple | set):
        return value
    kind = type(value)
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    if (is_standard and f"{kind.__module__}.{kind.__name__}" not in _NAMESPACES) or isinstance(value, type):
        return None
    return None if isinstance(value, torch.Tensor) else getattr(value, "__dict__", None)


def _frozen(value: Any, parents: tuple[int, ...]) -> Any:
    if isinstance(value, LITERALS):
        return repr(value)  # NaN is then itself, and 1 is not True.
    if isinstance(value, torch.Tensor):
        is_readable = value.layout == torch.strided and not value.is_meta
        data = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy() if is_readable else None
        return tuple(value.shape), value.dtype, _frozen(data, parents)
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).digest()
    if id(value) in parents:
        return "itself"
    if (held := contents(value)) is None:
        return value
    parents = (*parents, id(value))
    if isinstance(value, nn.Module):  # Kept in a plain list, so that its weights are none of the model's.
        held = attributes_of(value) | value._parameters | value._buffers | value._modules
    if isinstance(held, Mapping):
        return type(value).__name__, {key: _frozen(item, parents) for key, item in held.items()}
    return frozenset(held) if isinstance(held, set) else [_frozen(item, parents) for item in held]


def _names_in_code(model: nn.Module) -> set[str]:
    def names(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for constant in code.co_consts:
            yield from names(constant) if isinstance(constant, CodeType) else [str(constant)]

    kinds = {kind for module in model.modules() for kind in type(module).__mro__} - {nn.Module, object}
    members = {(name, getattr(member, "fget", member)) for kind in kinds for name, member in _methods(kind)}
    codes = [getattr(inspect.unwrap(member), "__code__", None) for _, member in members]
    return {name for name, _ in members} | {name for code in codes if code for name in names(code)}


def _methods(kind: type) -> Iterator[tuple[str, Any]]:
    if not kind.__module__.startswith(f"{__package__}."):
        yield from ((name, member) for name, member in vars(kind).items() if hasattr(member, "__get__"))
