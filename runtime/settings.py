"""A model's attributes other than its weights. A kernel, made from the constructor's arguments, takes them as given."""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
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
    """The name of one that the reference may read, if there is any."""
    now = settings_of(model)
    changed = [key for key in now | before if now.get(key, ...) != before.get(key, ...)]
    read, written = _names_in_code(model) if changed else (set(), set())
    for path, name in changed:
        if name == "__class__":
            return path
        # A function outside the model's classes may read one too, unless it is new, or is a record that they keep.
        if name in read or ((path, name) in before and name not in written):
            return f"{path}.{name}".lstrip(".")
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


def _names_in_code(model: nn.Module) -> tuple[set[str], set[str]]:
    """The attributes that its classes may read, and those that their `forward` assigns."""
    kinds = {kind for module in model.modules() for kind in type(module).__mro__} - {nn.Module, object}
    read, written = set(), set()
    for kind in (kind for kind in kinds if not kind.__module__.startswith(f"{__package__}.")):
        for name, member in vars(kind).items():
            function = inspect.unwrap(getattr(member, "fget", member)) if hasattr(member, "__get__") else None
            read |= {name} if function else set()
            for step in _instructions(function.__code__) if isinstance(function, FunctionType) else ():
                if step.opname != "STORE_ATTR":
                    read.add(str(step.argval))
                elif name == "forward":
                    written.add(step.argval)
    return read, written


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Those that name an attribute or a constant, in nested functions too."""
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _instructions(step.argval)
        elif step.opname.endswith(("_ATTR", "_METHOD", "_CONST")):
            yield step
