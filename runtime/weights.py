"""How a reference's weights find their places in a kernel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn


def named_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    """Parameters, then buffers, then tensors kept as plain attributes."""
    weights: dict[str, torch.Tensor] = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor):
                weights[f"{prefix}.{name}".lstrip(".")] = value
    return weights


def match_weights(shapes: Mapping[str, Sequence[int]], kernel: nn.Module) -> dict[str, str]:
    """For the reference's weights, given as name to shape, the kernel's name: by name, else by order and shape.

    A weight that has no place in the kernel is left out.
    """
    free = {name: tuple(weight.shape) for name, weight in named_weights(kernel).items()}
    places = {name: name for name, shape in shapes.items() if free.get(name) == tuple(shape)}
    for name, shape in shapes.items():
        fitting = (own for own in free if free[own] == tuple(shape) and own not in places.values())
        if name not in places and (place := next(fitting, None)):
            places[name] = place
    return places


def place_of(model: nn.Module, name: str) -> tuple[dict[str, Any], str]:
    """The dict in which a module keeps the tensor with this dotted name, and its key there."""
    *path, last = name.split(".")
    module = functools.reduce(getattr, path, model)
    return next(holder for holder in (module._parameters, module._buffers, vars(module)) if last in holder), last


def apply_to_attributes(model: nn.Module, function: Callable[[torch.Tensor], torch.Tensor]) -> nn.Module:
    """To the tensors that its modules keep as plain attributes, which `.to` leaves behind."""
    for module in model.modules():
        vars(module).update({k: function(v) for k, v in vars(module).items() if isinstance(v, torch.Tensor)})
    return model


def move(model: nn.Module, device: torch.device | str) -> nn.Module:
    """`model` on `device`, with its plain attributes."""
    return model if str(device) == "cpu" else apply_to_attributes(model.to(device), lambda tensor: tensor.to(device))
