"""An export as a `torch.library` operator, so that torch.compile keeps its kernels in a whole graph.

Eager calls never come here, and so do not pay for PyTorch's dispatcher.
"""

import hashlib
import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .exported import ExportedModel
from .routes import Route, filled, mapped, signature_of, tensors_of, weights_of

_SCHEMA = "forward(Tensor model, Tensor[] inputs, Tensor[] weights, str route) -> Tensor[]"
_LIBRARIES: list[torch.library.Library] = []  # An operator lasts as long as its library.
_MODELS: "weakref.WeakValueDictionary[int, ExportedModel]" = weakref.WeakValueDictionary()


class Handle:
    """How the operator finds a model, with its packed weights. Being a tensor, it lets models share a graph."""

    def __init__(self, model: ExportedModel) -> None:
        _MODELS[id(model)] = model
        with torch.inference_mode(False):
            self.tensor = torch.tensor(id(model), device="cpu")

    @staticmethod
    def models() -> list[ExportedModel]:
        return [model for reference in _MODELS.valuerefs() if (model := reference()) is not None]


def register(name: str, routes: Sequence[Route]) -> tuple[Any, dict[str, Route]]:
    """`torch.ops.NAME.forward`, and the routes that it takes, by keys that keep compilers' caches right."""
    keyed = {hashlib.sha256(repr(each).encode()).hexdigest()[:12]: each for each in routes if each.outputs is not None}
    spaces = itertools.chain([name], (f"{name}_{n}" for n in itertools.count(2)))
    space = next(each for each in spaces if not hasattr(getattr(torch.ops, each), "forward"))

    def fake(model: Tensor, inputs: list[Tensor], weights: list[Tensor], route: str) -> list[Tensor]:
        return tensors_of(mapped(lambda like: inputs[0].new_empty(like.shape, dtype=like.dtype), keyed[route].outputs))

    def real(model: Tensor, inputs: list[Tensor], weights: list[Tensor], route: str) -> list[Tensor]:
        return _run(_MODELS[int(model)], keyed[route], inputs, weights)

    _LIBRARIES.append(library := torch.library.Library(space, "FRAGMENT"))
    library.define(_SCHEMA, tags=[torch.Tag.cudagraph_unsafe])  # A replay would miss that weights were packed again.
    library.impl("forward", real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"{space}::forward", fake, lib=library)
    return getattr(torch.ops, space).forward.default, keyed


def traced(model: ExportedModel, args: tuple[Any, ...]) -> Any:
    """What torch.compile sees of a call. NotImplemented has it compile the reference, as torch.export must too."""
    device, inputs, weights = model._kernels.device, tensors_of(args), list(weights_of(model).values())
    if (
        torch.compiler.is_exporting()
        or torch.is_autocast_enabled(device)
        or torch._C._are_functorch_transforms_active()
    ):
        return NotImplemented
    if not inputs or any([each.device.type != device for each in inputs + weights]):  # noqa: C419
        return NotImplemented
    call, routes = model._kernel_operator
    for key, route in routes.items():
        given = [model._kernel_signature, signature_of(weights), signature_of(args)]
        if given == [route.arguments, route.weights, route.inputs]:
            return filled(route.outputs, call(model._kernel_handle.tensor, inputs, weights, key))
    return NotImplemented


def _run(model: ExportedModel, route: Route, inputs: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
    args, own = tuple(filled(route.inputs, inputs)), weights_of(model)
    with torch.no_grad():
        if any(a.data_ptr() != b.data_ptr() for a, b in zip(own.values(), weights, strict=True)):
            # The graph has changed or replaced them, and writes them back only at its end.
            result = mapped(torch.clone, torch.func.functional_call(model, dict(zip(own, weights, strict=True)), args))
        elif (result := model._run_kernel(args)) is NotImplemented:
            result = mapped(torch.clone, model._run_reference(args))  # It may have given views of its inputs.
    if (signature := mapped(signature_of, result)) != route.outputs:
        raise RuntimeError(f"{model._kernels.name} was compiled for the outputs {route.outputs}, and gave {signature}")
    return [each.contiguous() for each in tensors_of(result)]
