"""Binding a call to the signature of the reference's `forward`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from .routes import LITERALS


class Parameters:
    """A kernel takes the first `count`, by position, as the task passes them. torch.compile traces the methods."""

    def __init__(self, forward: Callable[..., Any], count: int) -> None:
        parameters = list(inspect.signature(forward).parameters.values())[1:]
        self.count = count
        self._names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """What the kernel would take. One that is missing is None."""
        names = self._names[len(args) : self.count]
        return (*args[: self.count], *[kwargs[name] if name in kwargs else self._defaults.get(name) for name in names])

    def others(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The rest, by name, but for those that are given their defaults."""
        names = self._names + [f"argument {i}" for i in range(len(self._names), len(args))]
        given = {names[i]: args[i] for i in range(self.count, len(args))}
        given.update({name: value for name, value in kwargs.items() if name not in names[len(args) : self.count]})
        return {name: value for name, value in given.items() if not self._is_default(name, value)}

    def _is_default(self, name: str, value: Any) -> bool:
        default = self._defaults.get(name, ...)
        return type(value) in LITERALS and type(value) is type(default) and value == default


class CallLog(TorchFunctionMode):
    """Lists calls of PyTorch with their arguments. Equal logs show that further arguments made no difference."""

    def __init__(self, given: list[torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[Any] = []
        self._labels = WeakIdKeyDictionary({})
        for i, tensor in enumerate(given):
            self._labels[tensor] = f"given {i}"

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.add(func, (args, kwargs))
        result = func(*args, **(kwargs or {}))
        for i, leaf in enumerate(tree_leaves(result)):
            if isinstance(leaf, torch.Tensor):
                self._labels[leaf] = f"result {i} of call {len(self.calls)}"
        return result

    def add(self, func: Any, arguments: Any) -> None:
        leaves, structure = tree_flatten(arguments)
        labels = [self._labels.get(x, id(x)) if isinstance(x, torch.Tensor) else repr(x) for x in leaves]
        self.calls.append((func, structure, labels))
