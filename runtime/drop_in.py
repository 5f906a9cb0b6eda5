"""Running a kernel in a reference's place, in an exported package."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import nn

from .weights import match_weights, move, named_weights


class DropIn(nn.Module):
    """Mixed in before the reference's class, whose weights, state_dict and methods it keeps.

    The kernel's model is no submodule. It shares the reference's tensors, and is made again whenever they may
    have been replaced or changed.
    """

    kernel_class: ClassVar[Callable[..., nn.Module]]
    kernel_device: ClassVar[str]  # The type of device that the kernel is for.
    kernel_needs_eval: ClassVar[bool]  # The reference behaves otherwise in training mode.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kernel_arguments = args, kwargs
        self._kernel_binding: _Binding | None = None
        self.register_load_state_dict_post_hook(_unbind)

    def prepare(self) -> None:
        """Call this after changing a weight in a way that PyTorch does not track, as through `.data`."""
        _unbind(self)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or (self.training and self.kernel_needs_eval):
            return super().forward(*args, **kwargs)
        if torch.is_grad_enabled():
            given = [*args, *kwargs.values(), *self.parameters()]
            if any(each.requires_grad for each in given if isinstance(each, torch.Tensor)):
                _unbind(self)  # An optimiser is about to change the weights, and a fused one leaves no trace.
                return super().forward(*args, **kwargs)
        binding = self._kernel_binding
        if binding is None or binding.is_stale():
            binding = self._kernel_binding = _Binding(self)
        if binding.forward and not torch.is_autocast_enabled(self.kernel_device) and self._is_at_home(args):
            try:
                return binding.forward(*args, **kwargs)
            except NotImplementedError:
                pass
        return super().forward(*args, **kwargs)

    def _is_at_home(self, args: tuple[Any, ...]) -> bool:
        """A kernel that does not look would take a pointer to another device's memory."""
        if not (args and isinstance(first := args[0], torch.Tensor)):
            return True
        return (
            first.is_cpu
            if self.kernel_device == "cpu"
            else first.is_cuda and first.get_device() == torch.cuda.current_device()
        )

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        _unbind(self)
        return super()._apply(fn, recurse)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kernel_binding": None}


def _unbind(model: DropIn, *_: object) -> None:
    model._kernel_binding = None


class _Binding:
    """A kernel's model on a reference's tensors. `forward` is None if the kernel declines them."""

    def __init__(self, model: DropIn) -> None:
        self.forward: Callable[..., Any] | None = None
        weights = named_weights(model)
        args, kwargs = model._kernel_arguments
        self._watched: list[tuple[dict[str, Any], str, object]] = [
            *((_holder(model, name), name.rpartition(".")[2], weight) for name, weight in weights.items()),
            *((each._modules, name, child) for each in model.modules() for name, child in each.named_children()),
        ]
        self._packed_from: list[tuple[torch.Tensor, int]] = []
        if not all(weight.device.type == model.kernel_device for weight in weights.values()):
            return
        if model.kernel_device == "cuda" and not torch.cuda.is_available():
            return
        try:
            with torch.random.fork_rng(devices=[]), torch.no_grad():
                kernel = type(model).kernel_class(*args, **kwargs).eval()
                kernel = move(kernel, next((weight.device for weight in weights.values()), model.kernel_device))
                places = match_weights({name: weight.shape for name, weight in weights.items()}, kernel)
                for name, place in places.items():
                    _holder(kernel, place)[place.rpartition(".")[2]] = weights[name]
                if prepare := getattr(kernel, "prepare", None):
                    prepare()
                    self._packed_from = [(each, each._version) for each in weights.values() if not each.is_inference()]
        except NotImplementedError:
            return
        self.forward = kernel.forward

    def is_stale(self) -> bool:
        for holder, name, held in self._watched:
            if holder.get(name) is not held:
                return True
        for weight, version in self._packed_from:  # noqa: SIM110 - any() would add a generator to every call
            if weight._version != version:
                return True
        return False


def _holder(model: nn.Module, name: str) -> dict[str, Any]:
    """The dict in which a module keeps the tensor with this dotted name."""
    *path, last = name.split(".")
    module = functools.reduce(getattr, path, model)
    return next(each for each in (module._parameters, module._buffers, vars(module)) if last in each)
