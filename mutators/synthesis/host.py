"""The Python of a kernel file. `prepare` does all that the weights decide, so that `forward` has little left to do."""

import inspect
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...tasks.task import Task
from .graph import Graph
from .launch import Launch, Packed
from .names import PYTHON_WORDS, Names
from .poly import Dim, Poly
from .printing import listed
from .sizes import Relation, is_fixed
from .strides import dense_strides
from .values import Call, Code, NotLowered, Value, is_literal, values_in

DECLINE = "    raise NotImplementedError"
_NAME = re.compile(r"(?<![.\w])[A-Za-z_]\w*")


@dataclass(frozen=True)
class Host:
    signature: str
    forward: list[str]
    prepare: list[str]


def print_host(task: Task, graph: Graph, steps: Sequence[Value | Launch], for_gpu: bool) -> Host:
    """Raises NotLowered."""
    return _Printer(graph, steps, for_gpu).host(task)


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
    def __init__(self, graph: Graph, steps: Sequence[Value | Launch], for_gpu: bool) -> None:
        self._graph, self._sizes, self._steps, self._for_gpu = graph, graph.sizes, steps, for_gpu
        self._device = "cuda" if for_gpu else "cpu"
        functions = {step.function for step in steps if isinstance(step, Launch)}
        self._constants = {constant.name for constant in graph.constants}
        modules = {module.partition(".")[0] for module in graph.form.imports}
        self._names = Names(
            PYTHON_WORDS | graph.arguments.keys() | functions | self._constants | graph.form.names | modules
        )
        self._forward: list[str] = []
        self._prepare: list[str] = []
        self._prepared: list[str] = []  # The names that `prepare` gives values.
        self._relations = list(graph.sizes.relations)
        self._checked: set[Value] = set()
        self._dense: dict[Value, str] = {}  # The name of each one's memory, as a kernel takes it.
        calls = [[step.call.args, step.call.kwargs] for step in steps if isinstance(step, Value) and step.call]
        self._keeps_strides = {*values_in([calls, graph.results]), *graph.writes}

    def host(self, task: Task) -> Host:
        signature, conditions = self._signature(task)
        inputs = [each for each in self._graph.arguments.values() if isinstance(each, Value)]
        for value in inputs:
            self._names.fix(value, value.detail)
        for value in [*(each for each in self._sizes.origins.values() if each.op == "weight"), *inputs]:
            self._check(value)
        self._check_strides()
        if self._for_gpu and inputs:  # Kernels are launched on the current device.
            conditions.append(f"{self._name(inputs[0])}.get_device() != torch.cuda.current_device()")
        for a, b in itertools.combinations(inputs, 2):
            if a in self._graph.writes or b in self._graph.writes:  # The trace took them to be apart.
                conditions.append(f"{self._name(a)}.untyped_storage() is {self._name(b)}.untyped_storage()")
        for condition in conditions:
            _decline_if(self._forward, condition)
        for step in self._steps:
            self._launch(step) if isinstance(step, Launch) else self._leave_to_pytorch(step)
        for target, value in self._graph.writes.items():
            self._write_back(target, value)
        self._forward.append(f"return {self._graph.form.text.format(*map(self._argument, self._graph.results))}")
        used = {name for line in self._forward for name in _NAME.findall(line)}
        if handed := [name for name in self._prepared if name in used]:
            self._forward.insert(0, listed("(", handed, f"{',' * (len(handed) == 1)}) = self.prepared"))
            self._prepare.append(listed("self.prepared = (", handed, f"{',' * (len(handed) == 1)})"))
        return Host(signature, self._forward, self._prepare * bool(handed))

    def _signature(self, task: Task) -> tuple[str, list[str]]:
        """forward's parameters, and the conditions under which those that are not tensors differ from the trace."""
        arguments = self._graph.arguments
        parameters = list(inspect.signature(task.module.Model.forward).parameters.values())[1:]
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        if not is_literal(list(defaults.values())) or not all(map(is_literal, self._fixed().values())):
            raise NotLowered("forward takes an argument that is neither a tensor nor a plain value")
        named = [f"{name}={literal(defaults[name])}" if name in defaults else name for name in arguments | defaults]
        fixed = {name: value for name, value in defaults.items() if name not in arguments} | self._fixed()
        return ", ".join(["self", *named]), [differs(name, value) for name, value in fixed.items()]

    def _fixed(self) -> dict[str, Any]:
        return {name: each for name, each in self._graph.arguments.items() if not isinstance(each, Value | Code)}

    def _scope(self, value: Value) -> list[str]:
        is_launched = any(value in step.results for step in self._steps if isinstance(step, Launch))
        return self._prepare if is_fixed(value, self._sizes) and not is_launched else self._forward

    def _assign(self, lines: list[str], names: Sequence[str], text: str, unpacks: bool = False) -> None:
        lines.append(f"{_tuple(names) if unpacks and len(names) == 1 else ', '.join(names)} = {text}")
        self._prepared += [name for name in names if lines is self._prepare and name not in ("_", *self._prepared)]

    def _check(self, value: Value) -> None:
        """Name the sizes that are new, and decline a tensor that is not as the kernels take it to be."""
        if value in self._checked:
            return
        self._checked.add(value)
        lines, shape = self._scope(value), value.shape
        name = value.detail if value.op == "weight" else self._name(value)
        new = [len(set(dim)) > 1 and dim not in self._names and dim not in shape[:i] for i, dim in enumerate(shape)]
        if any(new):
            _decline_if(lines, f"{name}.ndim != {len(shape)}")
            targets = [self._new_size(dim) if is_new else "_" for dim, is_new in zip(shape, new, strict=True)]
            self._assign(lines, targets, f"{name}.shape", unpacks=True)
        if lines is self._prepare and self._sizes.are_fixed(shape):
            text = f"checked({name}, {_tuple(list(map(self._size, shape)))}, {value.dtype})"
            self._assign(lines, [self._dense_name(value)], text)
            return
        tests = [] if new and all(new) else [f"{name}.shape != {_tuple(list(map(self._size, shape)))}"]
        tests += [f"not {name}.numel()"] * any(new)
        tests += [f"{name}.dtype != {value.dtype}", *[f"not {name}.is_{self._device}"] * (value.op != "call")]
        _decline_if(self._forward, " or ".join(tests))

    def _check_strides(self) -> None:
        memory = self._graph.memory
        for value, strides in memory.strides.items():
            self._check(value)
            name = value.detail
            _decline_if(self._scope(value), f"{name}.stride() != {self._argument(strides)}")
            if value in memory.offsets:
                _decline_if(self._scope(value), f"{name}.storage_offset() != {memory.offsets[value]}")

    def _relate(self) -> None:
        """Work out, or check, each size whose formula has all that it needs."""
        for relation in list(self._relations):
            if all(self._is_at_hand(dim) for dim in relation.code.dims):
                self._relations.remove(relation)
                self._state(relation)

    def _state(self, relation: Relation) -> None:
        dim, text = relation.dim, self._argument(relation.code)
        is_fixed = self._sizes.is_fixed(relation.code) and self._sizes.are_fixed([dim] if dim else [])
        lines = self._prepare if is_fixed else self._forward
        if dim and len(set(dim)) > 1 and dim not in self._names:
            self._assign(lines, [self._new_size(dim)], text)
        elif not self._sizes.follows(relation):
            _decline_if(lines, f"{text} != {self._size(dim)}" if dim else text)

    def _is_at_hand(self, dim: Dim) -> bool:
        return len(set(dim)) == 1 or dim in self._names or self._sizes.origins.get(dim) in self._names

    def _leave_to_pytorch(self, value: Value) -> None:
        assert value.call
        self._relate()
        text = self._call(value.call)
        self._assign(self._scope(value), [self._name(value)], text)
        if value.is_fixed and value in self._sizes.origins.values():
            self._check(value)

    def _launch(self, launch: Launch) -> None:
        self._relate()
        read = [each for each in launch.arguments if isinstance(each, Value) and each not in launch.results]
        for value in [*read, *(each.value for each in launch.arguments if isinstance(each, Packed))]:
            self._check(value)
        self._relate()
        for value in read:
            self._make_dense(value)
        for value in launch.results:
            self._assign(self._forward, [self._name(value)], self._allocation(value))
            self._checked.add(value)
            self._dense[value] = self._name(value)
        head = launch.function if self._for_gpu else f"kernels.{launch.function}"
        arguments = [
            self._dense[given] if isinstance(given, Value) else self._argument(given) for given in launch.arguments
        ]
        if launch.may_fail:
            self._forward += [listed(f"if {head}(", arguments, "):"), '    raise IndexError("a label is out of range")']
        else:
            self._forward.append(listed(f"{head}(", arguments, ")"))

    def _write_back(self, target: Value, value: Value) -> None:
        own, new = target.detail, self._name(value)
        copy = f"{own}.copy_({new})"
        self._forward += [f"if {new} is not {own}:", f"    {copy}"] if self._buffer_for(value) is target else [copy]

    def _buffer_for(self, value: Value) -> Value | None:
        """An input that ends up holding `value`, and that nothing reads, so that a kernel may write straight to it."""
        read = values_in([step.arguments if isinstance(step, Launch) else step.args for step in self._steps])
        if value.call or value in self._graph.memory.orders:
            return None
        if any(each.source is value.source for each in values_in(self._graph.results)):
            return None
        return next((own for own, new in self._graph.writes.items() if new is value and own not in read), None)

    def _make_dense(self, value: Value) -> None:
        if value not in self._dense:
            order = self._graph.memory.orders.get(value)
            text = f"{self._name(value)}{f'.permute{order}' if order else ''}.contiguous()"
            self._assign(self._scope(value), [self._dense_name(value)], text)

    def _dense_name(self, value: Value) -> str:
        """A tensor that PyTorch or the caller sees keeps its own name, and with it its strides and its memory."""
        is_apart = value in self._keeps_strides or value in self._graph.memory.orders
        self._dense[value] = self._names.fresh(f"dense_{value.name}") if is_apart else self._names(value, value.name)
        return self._dense[value]

    def _allocation(self, value: Value) -> str:
        """PyTorch takes a tensor's dtype and device from another faster than from arguments."""
        if buffer := self._buffer_for(value):
            return f"{buffer.detail}.contiguous()"
        shape = _tuple(list(map(self._size, value.shape)))
        orders = self._graph.memory.orders
        if value in orders:
            strides = self._argument(dense_strides(list(map(Poly.of, value.shape)), orders[value]))
            return f'torch.empty_strided({shape}, {strides}, dtype={value.dtype}, device="{self._device}")'
        alike = [each for each in self._dense if each.dtype == value.dtype and self._scope(each) is self._forward]
        if twin := next((each for each in alike if each.shape == value.shape and each not in orders), None):
            return f"torch.empty_like({self._dense[twin]})"
        if alike:
            return f"{self._dense[alike[0]]}.new_empty({shape})"
        return f'torch.empty({shape}, dtype={value.dtype}, device="{self._device}")'

    def _packed(self, packed: Packed) -> str:
        if packed not in self._names:
            value, name = packed.value, self._name(packed.value)
            if (whole := packed.as_whole(self._sizes)) is not None:
                matrix = name + whole
            else:
                where = ", ".join(map(self._argument, (packed.shape, packed.strides)))
                matrix = f"{name}.flatten().contiguous()[{self._argument(packed.offset)}:].as_strided({where})"
            self._assign(self._prepare, [self._names(packed, f"packed_{value.name}")], f"pack({matrix})")
        return self._names(packed, "")

    def _name(self, value: Value) -> str:
        is_new = value not in self._names
        name = self._names(value, "out" if value in self._graph.outputs and not value.call else value.name)
        if is_new and value.op == "weight":
            self._assign(self._prepare, [name], value.detail)
        return name

    def _new_size(self, dim: Dim) -> str:
        return self._names(dim, self._sizes.names.get(dim, "size"))

    def _size(self, dim: Dim) -> str:
        if not self._is_at_hand(dim):
            raise NotLowered("the reference uses a size that synthesis cannot follow")
        if len(set(dim)) > 1 and dim not in self._names:
            self._check(self._sizes.origins[dim])
        return str(dim[0]) if len(set(dim)) == 1 else self._names(dim, "")

    def _call(self, call: Call) -> str:
        args = [self._argument(each) for each in call.args]
        if call.function == "getitem":
            return f"{args[0]}[{args[1]}]"
        if call.function in self._constants:
            return f"{call.function}(){'.cuda()' * self._for_gpu}"
        device = {"device": self._device} if self._for_gpu and call.function == "torch.tensor" else {}
        keywords = [f"{name}={self._argument(each)}" for name, each in (call.kwargs | device).items()]
        return f"{call.function}({', '.join(args + keywords)})"

    def _argument(self, given: Any) -> str:
        if isinstance(given, Value):
            return self._name(given)
        if isinstance(given, Code):
            return given.text.format(*map(self._size, given.dims))
        if isinstance(given, Poly | Packed):
            return given.text(self._size) if isinstance(given, Poly) else self._packed(given)
        if isinstance(given, dict):
            return "{" + ", ".join(f"{key!r}: {self._argument(each)}" for key, each in given.items()) + "}"
        if isinstance(given, tuple):
            return _tuple([self._argument(each) for each in given])
        if isinstance(given, list):
            return f"[{', '.join(map(self._argument, given))}]"
        return literal(self._device if isinstance(given, torch.device) else given)  # The trace was on the CPU.


def _decline_if(lines: list[str], condition: str) -> None:
    """Joined to the test before it, if there is room."""
    if f"if {condition}:" in lines:
        return
    if lines[-1:] == [DECLINE] and len(lines[-2]) + len(condition) < 100:
        lines[-2] = f"{lines[-2][:-1]} or {condition}:"
    else:
        lines += [f"if {condition}:", DECLINE]


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
