"""PyTorch modes that tasks and evaluators share."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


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


class CheckDtypes(DispatchMode):
    """On the meta device, raises where the CPU would because an operator's floating arguments differ in dtype."""

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        def on_one_element(dtype: torch.dtype | None) -> None:
            def tiny(x: Tensor) -> Tensor:
                return torch.zeros(
                    [1] * x.ndim, dtype=dtype if dtype and x.is_floating_point() else x.dtype, device="cpu"
                )

            tiny_args, tiny_kwargs = tree_map_only(Tensor, tiny, (args, kwargs or {}))
            func(*tiny_args, **tiny_kwargs)

        if len({x.dtype for x in tree_leaves(args) if isinstance(x, Tensor) and x.is_floating_point()}) > 1:
            try:
                on_one_element(torch.float32)
            except (RuntimeError, IndexError):
                pass  # One element does not suit it.
            else:
                on_one_element(None)
        return func(*args, **(kwargs or {}))
