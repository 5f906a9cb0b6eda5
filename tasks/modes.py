"""PyTorch modes that tasks and evaluators share."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode


class DispatchMode(TorchDispatchMode):
    """Sees every PyTorch operator."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it means importing it, which takes seconds.


class RedirectCuda(TorchFunctionMode):
    """Code that names "cuda" gets `device` instead."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self.has_redirected = False

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func is Tensor.cuda:
            return args[0].to(self._redirected("cuda"))
        if func is Tensor.to:
            args = (*map(self._redirected, args[:2]), *args[2:])
        if "device" in kwargs:
            kwargs = kwargs | {"device": self._redirected(kwargs["device"])}
        return func(*args, **kwargs)

    def _redirected(self, value: Any) -> Any:
        if type(value) is int or (isinstance(value, str | torch.device) and str(value).startswith("cuda")):
            self.has_redirected = True
            return self._device
        return value
