"""Running kernels in a reference's place, in an exported package."""

import inspect
from typing import Any, ClassVar

import torch
from torch._C import _are_functorch_transforms_active, _is_any_autocast_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.autograd import forward_ad as _ad
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import custom_op
from .binding import Binding, declined, key_of, settings_of
from .compiler import BuildError
from .exported import ExportedModel, Kernels
from .routes import signature_of, tensors_of
from .weights import named_weights


class DropIn(ExportedModel):
    """Mixed in before the reference's class, whose weights, state_dict and methods it keeps."""

    _kernel_parameters: ClassVar[list[str]]  # Of the reference's forward.

    def __init_subclass__(cls, kernels: Kernels | None = None) -> None:
        super().__init_subclass__()
        if kernels:
            cls._kernels, cls._kernel_operator = kernels, custom_op.register(kernels.name, kernels.routes)
            cls._kernel_parameters = list(inspect.signature(super().forward).parameters)[1:]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._kernel_arguments = args, kwargs
        self._kernel_signature = arguments_of(super().__init__, args, kwargs)
        self._kernel_settings = settings_of(self)
        self._kernel_binding = None
        self._kernel_handle = custom_op.Handle(self)
        self.register_load_state_dict_post_hook(_unbind)
        if self._kernels.trained:
            own = named_weights(self)
            for name, weight in torch.load(self._kernels.trained, "cpu", weights_only=True).items():
                own[name].detach().copy_(weight)

    def prepare(self) -> None:
        """Call this after a change that PyTorch does not track, such as a write through `.data`."""
        _unbind(self)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if (self.training and self._kernels.needs_eval) or (
            torch.is_grad_enabled() and self._is_learning(args, kwargs)
        ):
            # Fused optimisers and batch norm's running statistics change weights without a trace.
            self.__dict__["_kernel_binding"] = None
        elif (inputs := self._by_position(args, kwargs) if kwargs else args) is not None:
            result = custom_op.traced(self, inputs) if is_dynamo_compiling() else self._run_kernel(inputs)
            if result is not NotImplemented:
                return result
        return super().forward(*args, **kwargs)

    def _run_kernel(self, args: tuple[Any, ...]) -> Any:
        """NotImplemented if no kernel takes the call. Every eager call pays for each line here."""
        if _is_any_autocast_enabled() and torch.is_autocast_enabled(self._kernels.device):
            return NotImplemented
        # Tracers, vmap and forward gradients see PyTorch's operators, and would miss what a kernel does.
        if (
            _len_torch_dispatch_stack()
            or _are_functorch_transforms_active()
            or _is_tracing()
            or _ad._current_level >= 0
        ):
            return NotImplemented
        binding = self._kernel_binding
        if binding is None or binding.is_stale():
            binding = self._kernel_binding = Binding(self)
        key = tuple(map(key_of, args))
        try:
            if (call := binding.calls.get(key, NotImplemented)) is NotImplemented:
                call = binding.resolve(self, args, key)
            return call(*args) if call and not any(binding.hooks) else NotImplemented
        except NotImplementedError:
            return NotImplemented
        except BuildError as error:
            binding.calls[key] = declined(self, f"its kernel cannot be built. {str(error).rstrip('.')}")
            return NotImplemented

    def _run_reference(self, args: tuple[Any, ...]) -> Any:
        return super().forward(*args)

    def _is_learning(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        return any([each.requires_grad for each in (*tensors_of([args, kwargs]), *self.parameters())])  # noqa: C419

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
        names = self._kernel_parameters[len(args) : len(args) + len(kwargs)]
        return (*args, *[kwargs[name] for name in names]) if sorted(names) == sorted(kwargs) else None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if not name.startswith("_") and name != "training":
            _unbind(self)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_kernel_binding": None, "_kernel_handle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._kernel_handle = custom_op.Handle(self)


def arguments_of(constructor: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """The same signature, whether they were given by position, by name or by default."""
    bound = inspect.signature(constructor).bind(*args, **kwargs)
    bound.apply_defaults()
    return signature_of(dict(bound.arguments))


def _unbind(model: ExportedModel, *_: object) -> None:
    model.__dict__["_kernel_binding"] = None


def _after_any_optimiser(*_: object) -> None:
    """A call without gradients may come between the backward pass and a fused step, which leaves no trace."""
    for model in () if is_dynamo_compiling() else custom_op.Handle.models():
        if (binding := model._kernel_binding) and any(
            w.is_leaf and w.grad is not None for w in binding.weights.values()
        ):
            _unbind(model)


register_optimizer_step_post_hook(_after_any_optimiser)
