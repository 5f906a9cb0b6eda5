"""An export's kernels on one model's weights, for as long as neither has changed."""

import functools
import importlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from .exported import ExportedModel
from .routes import LITERALS, PLAIN, Route, signature_of, tensors_of, weights_of, without_sizes
from .weights import match_weights, move, named_weights

Call = Callable[..., Any]

REMEMBERED_CALLS = 256
_BINDING = threading.RLock()
_WARNED: set[str] = set()
_TURNS: dict[str, Any] = defaultdict(threading.Lock)  # By kernel, whose scratch memory may be static.


class Binding:
    """A kernel's model is no submodule. It is made when first needed, and shares the reference's tensors."""

    def __init__(self, model: ExportedModel) -> None:
        self.calls: dict[Any, Call | None] = {}  # By `key_of` the arguments. None stands for the reference.
        self.weights = named_weights(model)
        self._kernels: dict[tuple[str, torch.device], Call | None] = {}
        modules = list(model.modules())
        self._places: list[tuple[dict[str, Any], str, object]] = [
            *((*_place(model, name), weight) for name, weight in self.weights.items()),
            *((each._modules, name, child) for each in modules for name, child in each.named_children()),
            *((vars(each), "training", each.training) for each in modules if model._kernels.needs_eval),
        ]
        dense = [each for each in self.weights.values() if type(each) in PLAIN and each.layout == torch.strided]
        self._addresses = [(each, each.data_ptr()) for each in dense]
        self._versions: list[tuple[torch.Tensor, int]] = []  # Watched once a kernel has packed them.
        self.hooks = [hooks for each in modules[1:] for hooks in (each._forward_hooks, each._forward_pre_hooks)]

    def is_stale(self) -> bool:
        """It runs in every call, so it has loops where generators would be shorter."""
        for holder, name, held in self._places:
            if holder.get(name) is not held:
                return True
        for weight, address in self._addresses:
            if weight.data_ptr() != address:
                return True
        for weight, version in self._versions:  # noqa: SIM110
            if weight._version != version:
                return True
        return False

    def resolve(self, model: ExportedModel, args: tuple[Any, ...], key: Any) -> Call | None:
        with _BINDING:
            if len(self.calls) >= REMEMBERED_CALLS:
                self.calls = {}
            call = self.calls[key] = self._choose(model, args)
        return call

    def _choose(self, model: ExportedModel, args: tuple[Any, ...]) -> Call | None:
        kernels, tensors = model._kernels, [*tensors_of(args), *self.weights.values()]
        if not kernels.routes or any(type(each) not in PLAIN or each.is_nested or each.is_meta for each in tensors):
            return None
        if kernels.needs_eval and any(each.training for each in model.modules()):
            return None
        devices = {each.device for each in tensors}
        if [each.type for each in devices] != [kernels.device]:
            return declined(model, f"its kernels are for one {kernels.device} device")
        if settings_of(model) != model._kernel_settings:
            return declined(model, "a submodule or an attribute was changed after it was made")
        if not (name := _kernel_for(model, signature_of(args))):
            measured = "; ".join(route.workload for route in kernels.routes)
            return declined(
                model, f"it has no kernel for {signature_of(args)} with these settings. It has for: {measured}"
            )
        if (place := (name, devices.pop())) not in self._kernels:
            self._kernels[place] = self._bind(model, *place)
        return self._kernels[place]

    def _bind(self, model: ExportedModel, name: str, device: torch.device) -> Call | None:
        try:
            module = importlib.import_module(f".{name}", model._kernels.package)
        except ImportError as error:
            return declined(model, f"its kernel cannot be imported: {error}")
        args, kwargs = model._kernel_arguments
        try:
            with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
                kernel = move(module.ModelNew(*args, **kwargs).eval(), device)
                shapes = {name: weight.shape for name, weight in self.weights.items()}
                for theirs, own in match_weights(shapes, kernel).items():
                    holder, last = _place(kernel, own)
                    holder[last] = self.weights[theirs]
                if prepare := getattr(kernel, "prepare", None):
                    tracked = [each for each in self.weights.values() if not each.is_inference()]
                    self._versions = self._versions or [(each, each._version) for each in tracked]
                    _on(device, prepare)()
        except NotImplementedError:
            return declined(model, "its kernel declines these weights or constructor arguments")
        call = _on(device, kernel.forward)
        return call if name in model._kernels.reentrant else functools.partial(_in_turn, _TURNS[name], call)


def key_of(value: Any) -> Any:
    """All that decides which kernel serves an argument, as cheaply as it can be had."""
    if type(value) in PLAIN:
        return None if value.is_nested else (value.shape, value.dtype, value.layout, value.device)
    if isinstance(value, dict):
        return tuple(value), *map(key_of, value.values())
    if isinstance(value, list | tuple):
        return tuple(map(key_of, value))
    return type(value), value if type(value) in LITERALS else None


def settings_of(model: nn.Module) -> list[Any]:
    """What a kernel, being made from the constructor's arguments, takes for granted."""
    return [
        (type(each).__name__ if path else "", {k: repr(v) for k, v in vars(each).items() if _is_setting(k, v)})
        for path, each in model.named_modules()
    ]


def declined(model: ExportedModel, why: str) -> None:
    """Say so once for each package, since a silent fallback looks like a kernel that gains nothing."""
    if (kernels := model._kernels).package not in _WARNED:
        _WARNED.add(kernels.package)
        logging.getLogger(kernels.package).warning("%s runs the PyTorch reference here: %s.", kernels.name, why)


def _kernel_for(model: ExportedModel, inputs: list[Any]) -> str | None:
    given = [model._kernel_signature, signature_of(list(weights_of(model).values())), inputs]

    def needs(route: Route) -> list[Any]:
        return [route.arguments, route.weights, route.inputs]

    kernels = model._kernels
    if route := next((each for each in kernels.routes if needs(each) == given), None):
        return route.kernel
    is_alike = any(without_sizes(needs(each)) == without_sizes(given) for each in kernels.routes)
    return kernels.for_any_size if is_alike else None


def _is_setting(name: str, value: object) -> bool:
    is_plain = isinstance(value, LITERALS) or (type(value) is tuple and all(isinstance(v, LITERALS) for v in value))
    return is_plain and name != "training" and not name.startswith("_")


def _place(model: nn.Module, name: str) -> tuple[dict[str, Any], str]:
    """The dict in which a module keeps the tensor with this dotted name, and its key there."""
    *path, last = name.split(".")
    module = functools.reduce(getattr, path, model)
    return next(each for each in (module._parameters, module._buffers, vars(module)) if last in each), last


def _on(device: torch.device, call: Call) -> Call:
    """Kernels launch on the current GPU, which need not be their tensors'."""

    def switching(*args: Any) -> Any:
        if torch.cuda.current_device() == device.index:
            return call(*args)
        with torch.cuda.device(device):
            return call(*args)

    return switching if device.type == "cuda" else call


def _in_turn(lock: Any, call: Call, *args: Any) -> Any:
    with lock:
        return call(*args)
