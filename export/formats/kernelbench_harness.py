"""What KernelBench's harness does to a task, which kernelqd's evaluator does not.

It casts every tensor, integers and booleans too, to one floating type. It leaves models in training mode, and cuDNN's
TF32 on.
"""

import collections
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ...conf import UsageError
from ...runtime.routes import tensors_of
from ...runtime.seeding import seeded
from ...runtime.weights import named_weights
from ...tasks import TaskSpec
from ...tasks.modes import DispatchMode
from ...tasks.shapes import reduced
from ...tasks.task import Task, TaskError
from ..routes import any_model, reads_mode

PRECISIONS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 1e-2}  # Both absolute and relative.
CHECKED_BYTES = 32 << 20  # A larger task is run at smaller sizes.


@dataclass(frozen=True)
class Casts:
    """The types that the kernel was checked with, where the harness gives others."""

    precision: torch.dtype
    inputs: dict[int, torch.dtype] = field(default_factory=dict)  # By position.
    init_inputs: dict[int, torch.dtype] = field(default_factory=dict)
    weights: dict[str, torch.dtype] = field(default_factory=dict)
    output: torch.dtype | None = None  # The reference's after the casts, if they change it.
    failure: str = ""  # Why the harness cannot run the problem's own reference.


@dataclass(frozen=True)
class Convolution:
    """A float32 one that cuDNN may compute in TF32."""

    input: int | None  # Its position among forward's arguments, if it is one that nothing else reads.
    weight: str | None  # Its name, likewise.
    weight_shape: tuple[int, ...]
    options: tuple[Any, ...]  # Those of torch.convolution, after the bias.


def differs_in_training(spec: TaskSpec) -> bool:
    if not reads_mode(any_model(task := Task(spec))):
        return False
    task = reduced(task, CHECKED_BYTES)
    with seeded(0):
        checked, run = (task.run(task.model().train(mode), task.inputs()) for mode in (False, True))
    return not _is_close(checked, run, TOLERANCES[torch.float32])


def casts_of(spec: TaskSpec) -> Casts:
    """Raises UsageError if the casts change the reference's result, so that undoing them would give a wrong one."""
    task = reduced(Task(spec), CHECKED_BYTES)
    model, inputs, init_inputs = any_model(task), task.inputs(), task.init_inputs()
    floats = [x for x in tensors_of([inputs, named_weights(model)]) if x.dtype in PRECISIONS]
    precision = max(floats, key=torch.numel).dtype if floats else torch.float32
    casts = Casts(precision, _other_types(inputs, precision), _other_types(init_inputs, precision))
    types = {name: weight.dtype for name, weight in named_weights(model).items()}
    if not (casts.inputs or casts.init_inputs or set(types.values()) - {precision}):
        return casts
    given = _cast(inputs, dict.fromkeys(casts.inputs, precision))
    expected = task.run(task.model(), _cast(given, casts.inputs))
    try:
        with task.running("Model(*get_init_inputs())"), seeded(0):
            model = task.module.Model(*_cast(init_inputs, dict.fromkeys(casts.init_inputs, precision)))
        changed = [name for name, weight in named_weights(model.to(precision)).items() if weight.dtype != types[name]]
        casts = replace(casts, weights={name: types[name] for name in changed})
        result = task.run(model.eval(), given)
    except TaskError as error:
        return replace(casts, failure=str(error).splitlines()[0])
    if not _is_close(result, expected, TOLERANCES[precision]):
        raise UsageError(
            f"KernelBench casts every tensor to {precision}, after which {spec.name} gives other results. "
            "The kernel computes those of the task's own types, so KernelBench would find it wrong."
        )
    is_changed = isinstance(result, torch.Tensor) and result.dtype != expected.dtype
    return replace(casts, output=result.dtype) if is_changed else casts


def convolutions_of(spec: TaskSpec) -> list[Convolution]:
    """Those that the reference reaches on the meta device."""
    task, log, places, names = Task(spec).on("meta"), _ConvolutionLog(), {}, {}
    with contextlib.suppress(TaskError):
        model, inputs = task.model(), task.inputs()
        places = {id(value): place for place, value in enumerate(inputs)}
        names = {id(weight): name for name, weight in named_weights(model).items()}
        with log:
            task.run(model, inputs)

    def sole(tensor: torch.Tensor, known: dict[int, Any]) -> Any:
        return known.get(id(tensor)) if log.reads[id(tensor)] == 1 else None

    return [
        Convolution(sole(x, places), sole(weight, names), tuple(weight.shape), tuple(options))
        for x, weight, _, *options in log.calls
    ]


class _ConvolutionLog(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, ...]] = []
        self.reads = collections.Counter[int]()  # By a tensor's id.

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        self.reads.update(map(id, tensors_of([args, kwargs])))
        if func is torch.ops.aten.convolution.default and args[0].dtype == torch.float32:
            x, *_, is_transposed, _, groups = args
            if is_transposed or not 1 < groups == x.shape[1]:  # PyTorch has float32 kernels for depthwise ones.
                self.calls.append(args)
        return func(*args, **(kwargs or {}))


def _other_types(values: Sequence[Any], precision: torch.dtype) -> dict[int, torch.dtype]:
    """The harness does not look into lists and dicts."""
    return {i: x.dtype for i, x in enumerate(values) if isinstance(x, torch.Tensor) and x.dtype != precision}


def _cast(values: Sequence[Any], types: dict[int, torch.dtype]) -> list[Any]:
    """Copies, since a reference may change its inputs."""
    return [x.to(types.get(i), copy=True) if isinstance(x, torch.Tensor) else x for i, x in enumerate(values)]


def _is_close(first: Any, second: Any, tolerance: float) -> bool:
    first, second = tensors_of(first), tensors_of(second)
    return len(first) == len(second) and all(
        a.shape == b.shape and torch.allclose(a.double(), b.double(), tolerance, tolerance, equal_nan=True)
        for a, b in zip(first, second, strict=True)
    )
