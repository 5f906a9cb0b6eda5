"""What an export must know of its reference beforehand."""

import contextlib
import inspect
import re
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from ..runtime.drop_in import arguments_of
from ..runtime.routes import LITERALS, Route, mapped, signature_of, tensors_of, weights_of
from ..runtime.weights import named_weights
from ..tasks.task import Task, TaskError


def route_for(workload: Task, kernel: str) -> Route:
    with contextlib.suppress(TaskError):
        return _route(workload.on("meta"), kernel, seed=1)
    first, second = (_route(workload, kernel, seed) for seed in (1, 2))
    return first if first == second else replace(first, outputs=None)


def draws_numbers(task: Task) -> bool:
    """Whether its inputs' shapes or Python numbers differ from draw to draw, so that no call is the measured one."""
    with contextlib.suppress(TaskError):
        return signature_of((meta := task.on("meta")).inputs(1)) != signature_of(meta.inputs(2))
    return signature_of(task.inputs(1)) != signature_of(task.inputs(2))


def any_model(task: Task) -> nn.Module:
    """For its structure. Its weights may have no values."""
    with contextlib.suppress(TaskError):
        return task.on("meta").model()
    return task.model()


def reads_mode(model: nn.Module) -> bool:
    """Whether training mode might change its result, as it does with dropout. Kernels are checked in eval mode."""
    classes = {base for module in model.modules() for base in type(module).__mro__} - {nn.Module, object}
    for kind in classes:
        with contextlib.suppress(OSError, TypeError):
            if re.search(r"\.training\b", inspect.getsource(kind)):
                return True
    return False


def _route(workload: Task, kernel: str, seed: int) -> Route:
    model, inputs = workload.model(), workload.inputs(seed)
    given, tensors = signature_of(inputs), [*tensors_of(inputs), *named_weights(model).values()]
    versions = [tensor._version for tensor in tensors]
    result = workload.run(model, inputs)
    is_operator = (
        versions == [tensor._version for tensor in tensors]
        and all(tensor.layout == torch.strided for tensor in tensors)
        and _is_plain(inputs, LITERALS)
        and _is_plain(result, ())
    )
    arguments = arguments_of(model.__init__, workload.init_inputs(), {})
    weights, outputs = (
        signature_of(list(weights_of(model).values())),
        mapped(signature_of, result) if is_operator else None,
    )
    return Route(workload.label, kernel, arguments, weights, given, outputs)


def _is_plain(value: Any, literals: tuple[type, ...]) -> bool:
    """Whether it can be put together again from its signature and its tensors."""
    if type(value) in (dict, list, tuple):
        return all(_is_plain(item, literals) for item in (value.values() if isinstance(value, dict) else value))
    return type(value) in (torch.Tensor, *literals)
