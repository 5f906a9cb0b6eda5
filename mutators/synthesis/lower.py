"""From several traces of a reference to one Graph that holds for all their sizes."""

import contextlib
import inspect
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from ...runtime.weights import named_weights
from ...tasks.shapes import shape_knobs
from ...tasks.task import Task
from . import numbers
from .aliasing import ReturnedMemory, base_of, may_alias, viewed_by
from .alignment import aligned
from .constants import MOST_LISTED, Constant, attribute_holding, constant_for
from .containers import result_form
from .emitter import Emitter
from .graph import Graph, Memory
from .names import FILE_WORDS
from .poly import Dim
from .rules import is_given, lower_operator
from .rules.layouts import VIEWS
from .sizes import Sizes, is_fixed
from .strides import StrideDependence, memory_order, traced_strides
from .trace import Trace, other_traces, trace
from .values import BYTES, LEAVES, Call, Code, NotLowered, Order, Shape, Value, is_literal, require, values_in

MAX_NODES = 2000
_OUTPUTS = (OutputKind.USER_OUTPUT, OutputKind.USER_INPUT_MUTATION)
_VIEWS = {"view", "_unsafe_view", "reshape"}


class Reading:
    """The reference's graph, generic in as many of its sizes as can be followed. Raises NotLowered."""

    def __init__(self, task: Task) -> None:
        self.task, self._graphs = task, dict[frozenset[str], Graph]()
        self._built_in: set[str] = set()
        base, knobs = trace(task), shape_knobs(task, weights_too=True)
        if len(base.program.graph.nodes) > MAX_NODES:
            raise NotLowered(f"the reference has more than the limit of {MAX_NODES} operations")
        self._dependence = StrideDependence(base)
        with contextlib.suppress(NotLowered):
            self._adopt([base, *other_traces(task, knobs)])
            return
        self._adopt([base])
        followed = []
        for knob in knobs:
            with contextlib.suppress(NotLowered):
                self._adopt([base, *other_traces(task, [*followed, knob])])
                followed.append(knob)
        self._built_in = {name for name, position in knobs if (name, position) not in followed}

    def covers(self, other: Task) -> bool:
        """Whether its kernels take the task at those sizes."""
        return all(other.sizes.get(name) == self.task.sizes[name] for name in self._built_in)

    def graph(self, left_out: frozenset[str] = frozenset()) -> Graph:
        """The operators of the families that are `left_out` stay PyTorch calls."""
        if left_out not in self._graphs:
            self._graphs[left_out] = _Lowering(self._traces, left_out, self._dependence).graph()
        return self._graphs[left_out]

    def _adopt(self, traces: Sequence[Trace]) -> None:
        self._graphs, self._traces = {frozenset(): _Lowering(traces, frozenset(), self._dependence).graph()}, traces


class _Lowering:
    def __init__(self, traces: Sequence[Trace], left_out: frozenset[str], dependence: StrideDependence) -> None:
        self._traces, self._left_out, self._dependence = traces, left_out, dependence
        self._sizes = Sizes(len(traces), self._dim_names())
        self._emit = Emitter(self._sizes)
        self._made: dict[Node, Any] = {}
        self._arguments: dict[str, Any] = {}
        self._known = numbers.attributes(traces)
        self._memory, self._constants = Memory(), list[Constant]()
        self._steps = {twins[0]: twins for twins in aligned([each.program.graph for each in traces])}
        *_, self._output = self._steps
        self._returned = ReturnedMemory(self._output.all_input_nodes)

    def graph(self) -> Graph:
        program = self._traces[0].program
        if any(spec.kind not in _OUTPUTS for spec in program.graph_signature.output_specs):
            raise NotLowered("the reference changes its weights in place")
        if any(isinstance(each, list | tuple | dict) for each in self._traces[0].inputs):
            raise NotLowered("the reference takes a list or a dict of inputs")
        specs = iter(program.graph_signature.input_specs)
        for node, twins in self._steps.items():
            if node.op == "placeholder":
                self._made[node] = self._placeholder(twins, next(specs))
            elif node.users:
                self._made[node] = self._unless_prepared(node, self._operation(twins))
        results, writes = self._ending()
        form = result_form(self._traces[0].container, self._traces[0].task.module)
        return Graph(
            self._emit.values,
            self._arguments,
            results,
            form,
            self._sizes,
            self._settings(),
            writes,
            self._memory,
            self._constants,
        )

    def _ending(self) -> tuple[list[Any], dict[Value, Value]]:
        """The results, and the writes to inputs. A trace lists those first among its outputs."""
        made = self._merged([node.args[0] for node in self._steps[self._output]], [])
        nodes: Any = self._output.args[0]
        names = self._traces[0].program.graph_signature.user_inputs_to_mutate.values()
        by_name = {node.name: value for node, value in self._made.items()}
        changed = [by_name[name] for name in names]
        writes, homes = dict(zip(changed, made, strict=False)), dict(zip(nodes, changed, strict=False))
        if any(map(is_given, writes.values())):
            raise NotLowered("the reference both changes an input in place and gives a view of one")
        for node in self._output.all_input_nodes:
            self._keep_order(node)
        shared = [self._made[base] for base, count in self._returned.bases.items() if count > 1]
        self._memory.shared.update(values_in(shared))
        results = [
            self._on_input(node, homes) if isinstance(node, Node) and self._returned.base(node) in homes else leaf
            for node, leaf in zip(nodes, made, strict=True)
        ]
        return results[len(writes) :], writes

    def _on_input(self, node: Node, homes: dict[Node, Value]) -> Value:
        """For what the reference leaves in an input, or a view of that: the same of the input. It adds to `homes`."""
        if node not in homes:
            viewed, view = viewed_by(node), self._made[node]
            if viewed and view is self._made[viewed]:
                return self._on_input(viewed, homes)
            if not viewed or not view.call or view.call.function == "getitem":
                raise NotLowered("the reference both changes an input in place and gives a view of one")
            call = replace(view.call, args=(source := self._on_input(viewed, homes), *view.call.args[1:]))
            homes[node] = self._emit.add(Value("call", (source,), view.shape, view.dtype, view.name, call=call))
        return homes[node]

    def _order(self, node: Node) -> Order | None:
        examples: list[Any] = [twin.meta.get("val") for twin in self._steps[node]]
        is_dense = all(isinstance(x, torch.Tensor) and x.layout == torch.strided for x in examples)
        return memory_order(examples) if is_dense else None

    def _keep_order(self, node: Node) -> None:
        """PyTorch or the caller sees `node`, so the memory behind it must be laid out as the reference's is."""
        base = self._returned.base(node)
        if isinstance(value := self._made[base], Value) and value.op not in LEAVES and (order := self._order(base)):
            self._memory.orders[value] = order

    def _unless_prepared(self, node: Node, made: Any) -> Any:
        """What `prepare` makes is the same tensor in every call, so the caller gets a clone of it."""
        if node not in self._returned.bases or not isinstance(made, Value) or not made.is_fixed:
            return made
        return self._emit.add(
            Value("call", (made,), made.shape, made.dtype, made.name, call=Call("aten.clone", (made,)))
        )

    def _placeholder(self, twins: Sequence[Node], spec: Any) -> Any:
        node, first = twins[0], self._traces[0]
        if spec.kind == InputKind.USER_INPUT:
            position = len(self._arguments)
            name = _argument_name(first.task, position) or node.name
            if not isinstance(first.inputs[position], torch.Tensor):
                series = tuple(each.inputs[position] for each in self._traces)
                varies = any(value != series[0] for value in series)
                self._arguments[name] = Code(name, (), series) if varies else series[0]
                self._known += [self._arguments[name]] * varies
                return self._arguments[name]
            value = self._arguments[name] = self._leaf("input", twins, name, detail=name)
            self._require_traced_strides(value, twins, self._dependence.needs_traced_strides)
        elif spec.target in named_weights(first.model) or spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            name = "_".join(spec.target.split(".")[-2:])
            value = self._leaf("weight", twins, name, detail=numbers.attribute_path(spec.target))
            self._require_traced_strides(value, twins, self._dependence.reads_strides)
        else:
            return self._constant(twins, spec.target)
        self._known += numbers.dimensions([value])
        return value

    def _require_traced_strides(self, value: Value, twins: Sequence[Node], matters: bool) -> None:
        examples = [twin.meta["val"] for twin in twins]
        if matters:
            self._memory.strides[value] = traced_strides(value, examples)
        if self._dependence.reads_offset:
            self._memory.offsets[value] = examples[0].storage_offset()

    def _constant(self, twins: Sequence[Node], target: str) -> Value:
        first = self._traces[0]
        tensors: list[Any] = [each.program.constants.get(target) for each in self._traces]
        if not all(isinstance(tensor, torch.Tensor) for tensor in tensors):
            raise NotLowered("the reference uses an object that is neither an input nor a weight")
        if path := attribute_holding(first.model, tensors[0]):
            return self._leaf("weight", twins, "constant", detail=path)
        if tensors[0].numel() <= MOST_LISTED:
            listed = self._merged([tensor.tolist() for tensor in tensors], [])
            call = Call("torch.tensor", (listed,), {"dtype": tensors[0].dtype})
        elif all(tensor.shape == tensors[0].shape and tensor.equal(tensors[0]) for tensor in tensors[1:]):
            self._constants.append(constant_for(first.task, tensors[0], f"make_constant{len(self._constants) or ''}"))
            call = Call(self._constants[-1].name, ())
        else:
            raise NotLowered("the reference uses a tensor whose values depend on the sizes")
        return self._leaf("call", twins, "constant", call=call)

    def _operation(self, twins: Sequence[Node]) -> Any:
        node = twins[0]
        if node.target is operator.getitem:
            source, index = self._merged([each.args for each in twins], [])
            if isinstance(source, tuple):
                return self._noting_order(node, source[index])
            return self._leaf(
                "call", twins, f"{source.name}_{index}", call=Call("getitem", (source, index), is_view=True)
            )
        if not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace not in ("aten", "prims"):
            raise NotLowered(f"the reference uses {node.target}")
        name = node.target.overloadpacket.__name__
        given = [self._made[each] for each in node.all_input_nodes]
        operands = [each for each in given if isinstance(each, Value)]
        if self._returned.is_part_of_reshape(node):
            return operands[0]  # The reshape that follows decides whether to copy.
        args = self._merged_arguments(name, twins, operands)
        kwargs = self._merged([dict(each.kwargs) for each in twins], operands)
        function = "aten.reshape" if name in _VIEWS and isinstance(args[1], list) else str(node.target)
        call = Call(function.removesuffix(".default"), tuple(args), kwargs, node.target.is_view)
        examples = [each.meta.get("val") for each in twins]
        if self._returned.is_contiguous_call(node):
            call = Call("aten.contiguous", call.args, call.kwargs, is_view=True)
        with contextlib.suppress(NotLowered):
            require(not self._returned.is_left_to_pytorch(node))
            results = [_described(each) for each in _transposed(examples)]
            require(name in VIEWS or not self._is_foldable(call, results))
            made = lower_operator(self._emit, node, call, results, self._left_out)
            if may_alias(node) and operands[0].source.op in LEAVES:  # Between two calls, it is often no copy at all.
                made = self._emit.add(replace(made, call=Call("aten.contiguous", call.args, call.kwargs)))
            return self._noting_order(node, made)
        for argument in node.all_input_nodes:
            self._keep_order(argument)
        return self._leaf("call", twins, node.name.strip("_"), call=call)

    def _noting_order(self, node: Node, made: Any) -> Any:
        if isinstance(made, Value) and base_of(node) is node and self._order(node):
            self._emit.permuted.add(made)
        return made

    def _merged_arguments(self, name: str, twins: Sequence[Node], operands: list[Value]) -> list[Any]:
        """A reshape can leave one size for PyTorch to work out."""
        if name not in _VIEWS or not isinstance(twins[0].args[1], list):
            return self._merged([each.args for each in twins], operands)
        sizes = []
        for series in zip(*(tree_leaves(each.args[1]) for each in twins), strict=True):
            try:
                sizes.append(self._merged(series, operands))
            except NotLowered:
                sizes.append(-1)
        if sizes.count(-1) > 1:
            raise NotLowered("a reshape depends on the sizes in a way that synthesis cannot follow")
        return [operands[0], sizes]

    def _merged(self, versions: Sequence[Any], operands: list[Value]) -> Any:
        """One argument, from its version in each trace."""
        first = versions[0]
        if isinstance(first, Node):
            if any(getattr(each, "name", None) != first.name for each in versions):
                raise NotLowered("the reference takes another path at other sizes")
            return self._made[first]
        if isinstance(first, list | tuple | dict) and any(len(each) != len(first) for each in versions):
            raise NotLowered("the reference takes another path at other sizes")
        if isinstance(first, list | tuple):
            return [self._merged(items, operands) for items in zip(*versions, strict=True)]
        if isinstance(first, dict):
            return {key: self._merged([each[key] for each in versions], operands) for key in first}
        if all(repr(each) == repr(first) for each in versions):
            return first
        if not all(type(each) in (int, float) for each in versions):
            raise NotLowered("the reference takes another path at other sizes")
        return numbers.explain(tuple(versions), self._known + numbers.dimensions(operands))

    def _leaf(self, op: str, twins: Sequence[Node], name: str, detail: Any = None, call: Call | None = None) -> Value:
        examples: list[Any] = [each.meta.get("val") for each in twins]
        is_tensor = isinstance(examples[0], torch.Tensor)
        shape, dtype = _described(examples) if is_tensor else ((), None)
        args = values_in([call.args, call.kwargs] if call else [])
        is_fixed = self._is_foldable(call, [(shape, dtype)]) if call else op == "weight"
        is_fixed &= not self._returned.is_left_to_pytorch(twins[0])  # If it copies, each call needs its own.
        self._sizes.read_from(value := Value(op, args, shape, dtype, name, detail, call, is_fixed))
        if not is_fixed and (order := self._order(twins[0])):
            self._memory.orders[value] = order
            self._emit.permuted.add(value)
        return self._emit.add(value)

    def _is_foldable(self, call: Call, results: Sequence[tuple[Shape, torch.dtype | None]]) -> bool:
        """Whether `prepare` should make it. Quantised weights are not widened, nor any made much larger."""
        leaves = tree_leaves([call.args, call.kwargs])
        operands = [each for each in leaves if isinstance(each, Value)]
        if not all(self._sizes.is_fixed(each) for each in leaves if isinstance(each, Code)):
            return False
        if not all(is_fixed(each, self._sizes) and each.dtype not in BYTES for each in operands):
            return False
        made, given = sum(_count(shape) for shape, _ in results), sum(_count(each.source.shape) for each in operands)
        return made <= 2 * given if operands else not call.function.startswith(("aten.", "prims."))

    def _dim_names(self) -> dict[Dim, str]:
        sizes = [each.task.sizes for each in self._traces]
        series: dict[str, Any] = {name: tuple(each[name] for each in sizes) for name in reversed(sizes[0])}
        return {dim: name for name, dim in series.items() if isinstance(dim[0], int)}

    def _settings(self) -> dict[str, Any]:
        given = []
        for each in self._traces:
            if each.task.module.Model.__init__ is torch.nn.Module.__init__:
                return {}
            bound = inspect.signature(each.task.module.Model).bind(*each.task.init_inputs())
            bound.apply_defaults()
            given.append(bound.arguments)
        plain = {name: value for name, value in given[0].items() if is_literal(value)}
        return {name: value for name, value in plain.items() if all(each[name] == value for each in given)}


def _count(shape: Shape) -> int:
    return math.prod(dim[0] for dim in shape)


def _argument_name(task: Task, position: int) -> str | None:
    """As forward spells it, so that it can be passed by name. None for one of *args."""
    listed = list(inspect.signature(task.module.Model.forward).parameters.values())[1 : position + 2]
    name = listed[position].name if all(each.kind != each.VAR_POSITIONAL for each in listed) else None
    if name in FILE_WORDS:
        raise NotLowered(f"forward has an argument named {name}, which a synthesised file needs for itself")
    return name


def _transposed(examples: list[Any]) -> list[list[Any]]:
    """For each result of an operator, its example in each trace."""
    require(not isinstance(examples[0], tuple | list) or len({len(each) for each in examples}) == 1)
    return [list(each) for each in zip(*examples, strict=True)] if isinstance(examples[0], tuple | list) else [examples]


def _described(examples: list[Any]) -> tuple[Shape, torch.dtype]:
    if not all(isinstance(each, torch.Tensor) and each.layout == torch.strided for each in examples):
        raise NotLowered("the reference computes on something other than dense tensors")
    if len({each.ndim for each in examples}) > 1 or not all(type(n) is int for each in examples for n in each.shape):
        raise NotLowered("a shape in the reference depends on the data or changes rank with the sizes")
    return tuple(zip(*(each.shape for each in examples), strict=True)), examples[0].dtype
