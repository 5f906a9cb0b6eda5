"""A task's sizes, workloads and `get_inputs`, from examples of its inputs."""

import contextlib
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves

from ...conf import UsageError
from ..draws import is_finite
from ..spec import TaskSpec
from ..stored import MAX_STORED_BYTES, Stored
from ..task import Task, TaskError
from .definitions import Unwritable
from .script import Script

Series = tuple[int, ...]  # A dimension's size in each example.
Dim = tuple[Series, ...]  # Its own, last. One of size 1 is told from others by those before it.

_EXAMPLE = '''def example(names, *shape):
    """The stored example of this shape. For another shape the first is cut, or repeated."""
    tensors = [stored(name) for name in names]
    tensor = next((each for each in tensors if each.shape == shape), tensors[0])
    for dim, size in enumerate(shape):
        tensor = tensor.index_select(dim, torch.arange(size) % max(1, tensor.shape[dim]))
    return tensor'''


class Examples:
    """Real numbers are drawn anew, with an example's mean, spread and sign. Indices and masks are kept as given.

    Dimensions that are equal in every example share one size, if the model takes another value of it.
    """

    def __init__(self, script: Script, task: Task, examples: list[list[Any]]) -> None:
        self._script, self._task, self._examples = script, task, examples
        flat = [tree_flatten(each) for each in examples]
        self._columns = list(zip(*(leaves for leaves, _ in flat), strict=False))  # One input, in each example.
        if any(structure != flat[0][1] for _, structure in flat) or not all(map(_differ_in_size_only, self._columns)):
            raise UsageError("The examples may differ only in their tensors' sizes and values.")
        tensors = [column for column in self._columns if isinstance(column[0], Tensor)]
        if not tensors or any(each.layout != torch.strided for column in tensors for each in column):
            raise UsageError("The example inputs must hold a tensor, and all their tensors must be dense.")
        self._dims = list(dict.fromkeys(dim for column in tensors for dim in _dims(column)))

    def spec(self, any_size: bool) -> TaskSpec:
        """With `any_size`, dimensions of size 1 are free too."""
        dims = [dim for dim in self._dims if any_size or max(dim[-1]) > 1]
        names = {dim: self._script.fresh(f"size{i}") for i, dim in enumerate(dims)}
        is_drawn = self._works(self._spec(names, is_drawn=True), {})
        free = self._spec(names, is_drawn)
        names = {
            dim: name
            for dim, name in names.items()
            if len(set(dim[-1])) > 1 or self._works(free, {name: dim[-1][0] // 2 or 2}, may_overflow=True)
        }
        spec = self._spec(names, is_drawn)
        if sum(len(each.data) for each in spec.tensors.values()) > MAX_STORED_BYTES:
            raise UsageError(f"The weights and the examples take more than the limit of {MAX_STORED_BYTES >> 20} MiB.")
        return spec

    def _works(self, spec: TaskSpec, sizes: dict[str, int], may_overflow: bool = False) -> bool:
        """A model that needs more of its inputs than their range, as a Cholesky factorisation does, fails on draws."""
        with contextlib.suppress(TaskError):
            task = Task(spec.resized(sizes))
            return is_finite(task.run(task.model(), task.inputs())) or may_overflow
        return False

    def _spec(self, names: dict[Dim, str], is_drawn: bool) -> TaskSpec:
        tensors: dict[str, Stored] = {}
        columns = iter(enumerate(self._columns))

        def written(value: Any) -> str:
            if type(value) is dict:
                return "{" + ", ".join(f"{key!r}: {written(each)}" for key, each in value.items()) + "}"
            if type(value) in (list, tuple):
                items = "".join(f"{written(each)}, " for each in value)
                return f"[{items.rstrip(', ')}]" if type(value) is list else f"({items.rstrip()})"
            if len(tree_leaves(value)) != 1 or tree_leaves(value)[0] is not value:
                raise Unwritable(f"an input is a {type(value).__name__}, and not a plain tuple, list or dict")
            number, column = next(columns)
            if not isinstance(value, Tensor):
                return self._script.expression(value)
            shape = [names.get(dim, str(dim[-1][0])) for dim in _dims(column)]
            if is_drawn and (drawn := _drawn(value, shape)):
                return drawn
            own = {f"input {number} of example {i}": Stored.of(each) for i, each in enumerate(column)}
            tensors.update(own)
            return f"example({', '.join([repr(list(own)), *shape])})"

        inputs = "".join(f"        {written(each)},\n" for each in self._examples[0])
        values = {name: dim[-1] for dim, name in names.items()}
        sizes = [f"{name} = {series[0]}" for name, series in values.items()]
        if workloads := [{n: s[i] for n, s in values.items() if s[i] != s[0]} for i in range(1, len(self._examples))]:
            sizes.append(f"WORKLOADS = {[{}, *workloads]}")
        parts = [self._script.text(), "\n".join(sizes), _EXAMPLE * bool(tensors)]
        source = "\n\n\n".join([*filter(None, parts), f"def get_inputs():\n    return [\n{inputs}    ]\n"])
        return replace(self._task.spec, source=source, tensors=self._task.spec.tensors | tensors)


def _drawn(example: Tensor, shape: list[str]) -> str | None:
    if not example.is_floating_point() or example.numel() < 2 or example.element_size() < 2:
        return None
    values = example.double()
    if not values.isfinite().all() or (values == values.round()).all():
        return None
    mean, spread, low, high = (float(each) for each in (values.mean(), values.std(), values.min(), values.max()))
    text = f"torch.randn({', '.join(shape)})"
    text += f".mul({spread:.3g})" * (not 0.9 < spread < 1.1) + f".add({mean:.6g})" * (abs(mean) > spread / 10)
    text += f".clamp({low!r}, {high!r})" * (low >= 0 or high <= 0)
    text += f".to({example.dtype})" * (example.dtype != torch.float32)
    order = sorted(range(example.ndim), key=lambda dim: -example.stride(dim))
    if not example.is_contiguous():  # Such as channels last, or transposed.
        text += f".permute({order}).contiguous().permute({[order.index(dim) for dim in range(example.ndim)]})"
    return text


def _dims(column: tuple[Tensor, ...]) -> list[Dim]:
    series = tuple(zip(*(tensor.shape for tensor in column), strict=True))
    return [(sizes,) if max(sizes) > 1 else series[: i + 1] for i, sizes in enumerate(series)]


def _differ_in_size_only(column: tuple[Any, ...]) -> bool:
    if all(isinstance(each, Tensor) for each in column):
        return len({(each.ndim, each.dtype) for each in column}) == 1
    return not any(isinstance(each, Tensor) for each in column) and all(each == column[0] for each in column[1:])
