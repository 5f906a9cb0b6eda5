"""The Python of a kernel file: it checks its arguments, allocates, and launches the steps."""

import inspect
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...tasks.task import Task
from .fuse import Step
from .graph import Call, Code, Dim, Graph, NotLowered, Value, is_literal, values_in
from .kernel import Kernel, Operand
from .names import PYTHON_WORDS, Names

DECLINE = "    raise NotImplementedError"


@dataclass(frozen=True)
class Host:
    signature: str
    forward: list[str]
    prepare: list[str]


def print_host(task: Task, graph: Graph, steps: Sequence[Step], functions: dict[Kernel, str], for_gpu: bool) -> Host:
    """`functions` names each kernel. Each takes its arguments in the order that `_Printer._launch` gives them."""
    return _Printer(graph, functions, for_gpu).host(task, steps)


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return repr(value.type)
    if isinstance(value, tuple):
        return _tuple([literal(item) for item in value])
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return repr(value)


def differs(name: str, value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"not isinstance({name}, (tuple, list)) or list({name}) != {literal(list(value))}"
    return f"{name} is not None" if value is None else f"{name} != {literal(value)}"


class _Printer:
    def __init__(self, graph: Graph, functions: dict[Kernel, str], for_gpu: bool) -> None:
        self._graph, self._functions, self._for_gpu = graph, functions, for_gpu
        self._device = "cuda" if for_gpu else "cpu"
        self._names = Names(PYTHON_WORDS | graph.arguments.keys() | {*functions.values()})
        self._lines: list[str] = []
        self._prepare: list[str] = []
        self._checked: set[Value] = set()
        self._dense: set[Value] = set()

    def host(self, task: Task, steps: Sequence[Step]) -> Host:
        signature, conditions = self._signature(task)
        inputs = [each for each in self._graph.arguments.values() if isinstance(each, Value)]
        for value in inputs:
            self._names.fix(value, value.detail)
        self._check(inputs, conditions)
        if self._for_gpu and inputs:  # Kernels are launched on the current device.
            self._lines += [f"if {self._name(inputs[0])}.get_device() != torch.cuda.current_device():", DECLINE]
        for step in steps:
            if isinstance(step, Kernel):
                self._launch(step)
            elif step.call:
                text = self._call(step.call)
                self._lines.append(f"{self._name(step)} = {text}")
        self._lines.append(f"return {self._argument(self._graph.result)}")
        return Host(signature, self._lines, self._prepare)

    def _signature(self, task: Task) -> tuple[str, list[str]]:
        """forward's parameters, and the conditions under which those that are not tensors differ from the trace."""
        arguments = self._graph.arguments
        parameters = list(inspect.signature(task.module.Model.forward).parameters.values())[1:]
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        if not is_literal(list(defaults.values())) or not all(map(is_literal, self._fixed().values())):
            raise NotLowered("forward takes an argument that is neither a tensor nor a plain value")
        listed = [f"{name}={literal(defaults[name])}" if name in defaults else name for name in arguments | defaults]
        fixed = {name: value for name, value in defaults.items() if name not in arguments} | self._fixed()
        return ", ".join(["self", *listed]), [differs(name, value) for name, value in fixed.items()]

    def _fixed(self) -> dict[str, Any]:
        return {name: each for name, each in self._graph.arguments.items() if not isinstance(each, Value | Code)}

    def _check(self, values: Sequence[Value], conditions: Sequence[str] = ()) -> None:
        """Name the sizes that are new, and decline tensors that are not as the kernels take them to be."""
        conditions = list(conditions)
        for value in values:
            if value in self._checked:
                continue
            self._checked.add(value)
            name = self._name(value)
            new = [len(set(dim)) > 1 and dim not in self._names for dim in value.shape]
            new = [
                is_new and dim not in value.shape[:i]
                for i, (is_new, dim) in enumerate(zip(new, value.shape, strict=True))
            ]
            sizes = [self._size(dim) for dim in value.shape]
            if any(new):
                targets = [size if is_new else "_" for size, is_new in zip(sizes, new, strict=True)]
                self._lines += [f"if {name}.ndim != {len(sizes)}:", DECLINE]
                self._lines.append(f"{', '.join(targets) if len(sizes) > 1 else _tuple(targets)} = {name}.shape")
            tests = [] if new and all(new) else [f"{name}.shape != {_tuple(sizes)}"]
            tests += [
                f"{name}.dtype != {value.dtype}",
                *([f"not {name}.is_{self._device}"] if value.op != "call" else []),
            ]
            conditions.append(" or ".join(tests))
        for condition in conditions:
            self._lines += [f"if {condition}:", DECLINE]

    def _launch(self, kernel: Kernel) -> None:
        """The arguments: a product's two factors and depth, each load with its strides, stores, axes, numbers."""
        self._check([*(kernel.product.args if kernel.product else ()), *(operand.value for operand in kernel.loads)])
        arguments = self._factors(kernel.product) if kernel.product else []
        for operand in kernel.loads:
            arguments += self._loaded(kernel, operand)
        for operand, _ in kernel.stores:
            value = operand.value
            shape = _tuple([self._size(dim) for dim in value.shape])
            twins = [each.value for each in kernel.loads if each.value in self._dense]
            twin = next((each for each in twins if (each.shape, each.dtype) == (value.shape, value.dtype)), None)
            made = (
                f"torch.empty_like({self._name(twin)})"
                if twin
                else f'torch.empty({shape}, dtype={value.dtype}, device="{self._device}")'
            )
            self._lines.append(f"{self._name(value)} = {made}")
            arguments.append(self._name(value))
            self._checked.add(value)
            self._dense.add(value)
        arguments += [self._extent(axis) for axis in kernel.axes]
        arguments += [self._extent(t.detail) if t.op == "count" else self._argument(t.detail) for t in kernel.numbers]
        launch = f"{'' if self._for_gpu else 'kernels.'}{self._functions[kernel]}({', '.join(arguments)})"
        if not self._for_gpu and any(term.op == "pick" for term in kernel.terms):
            self._lines += [f"if {launch}:", '    raise IndexError("a label is out of range")']
        else:
            self._lines.append(launch)

    def _factors(self, product: Value) -> list[str]:
        left, weight = product.args
        if self._for_gpu:
            return [
                f"{self._name(left)}.contiguous()",
                f"{self._name(weight)}.contiguous()",
                self._size(left.shape[-1]),
            ]
        packed = "self." + self._names((weight, product.detail), f"packed_{weight.name}")
        line = f"{packed} = pack({weight.detail}{'' if product.detail else '.T'})"
        self._prepare += [] if line in self._prepare else [line]
        widened = "" if left.dtype == torch.float32 else ".float()"
        return [f"{self._name(left)}{widened}.contiguous()", packed, self._size(left.shape[-1])]

    def _loaded(self, kernel: Kernel, operand: Operand) -> list[str]:
        name = self._name(operand.value)
        if operand.is_strided:
            view = self._names.fresh(f"{name}_rows")
            sizes = ", ".join(self._extent(kernel.axes[axis]) for axis in operand.axes)
            self._lines.append(f"{view} = dense_rows({name}.reshape({sizes}))")
            return [view, *(f"{view}.stride({i})" for i in range(len(operand.axes) - 1))]
        if operand.value not in self._dense:
            self._lines.append(f"{name} = {name}.contiguous()")
            self._dense.add(operand.value)
        return [name]

    def _name(self, value: Value) -> str:
        is_new = value not in self._names
        name = self._names(value, "out" if value in values_in(self._graph.result) and not value.call else value.name)
        if is_new and value.op == "weight":
            self._lines.append(f"{name} = {value.detail}")
        return name

    def _size(self, dim: Dim) -> str:
        return str(dim[0]) if len(set(dim)) == 1 else self._names(dim, self._graph.dim_names.get(dim, "size"))

    def _extent(self, dims: Sequence[Dim]) -> str:
        return " * ".join(size for dim in dims if (size := self._size(dim)) != "1") or "1"

    def _call(self, call: Call) -> str:
        args = [self._argument(each) for each in call.args]
        if call.function == "getitem":
            return f"{args[0]}[{args[1]}]"
        device = {"device": self._device} if self._for_gpu and call.function == "torch.tensor" else {}
        keywords = [f"{name}={self._argument(each)}" for name, each in (call.kwargs | device).items()]
        return f"{call.function}({', '.join(args + keywords)})"

    def _argument(self, given: Any) -> str:
        if isinstance(given, Value):
            return self._name(given)
        if isinstance(given, Code):
            return given.text.format(*map(self._name, given.values))
        if isinstance(given, dict):
            return "{" + ", ".join(f"{key!r}: {self._argument(each)}" for key, each in given.items()) + "}"
        if isinstance(given, tuple):
            return _tuple([self._argument(each) for each in given])
        if isinstance(given, list):
            return f"[{', '.join(map(self._argument, given))}]"
        return literal(self._device if isinstance(given, torch.device) else given)  # The trace was on the CPU.


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
