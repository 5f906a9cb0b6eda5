"""Cutting a Graph into kernels and calls."""

from .fusion import Fusion, Separate
from .graph import Graph
from .kernel import Kernel
from .loops import kernel_of
from .places import Again, Axes
from .poly import is_unit
from .thresholds import compared_with_themselves
from .values import HEAVY, LAYOUTS, LEAVES, NotLowered, Value, values_in

Step = Kernel | Value  # A Value is made by PyTorch.


def fuse(graph: Graph, staged: bool = False, for_gpu: bool = False) -> list[Step]:
    """The steps in order. `staged` gives each step with loops of its own a kernel to itself. Raises NotLowered."""
    roots = {value for value in graph.values if staged and value.op in HEAVY}
    roots |= compared_with_themselves(graph.values)
    while True:
        try:
            return _plan(graph, roots, for_gpu)
        except Separate as separate:
            if not (more := {each for each in separate.values if each.op not in LEAVES} - roots):
                raise NotLowered("synthesis finds no loops for one of the reference's operators") from None
            roots |= more


def _plan(graph: Graph, roots: set[Value], for_gpu: bool) -> list[Step]:
    needed = set(graph.outputs)
    for_pytorch = set(needed)
    own_memory = roots | graph.memory.shared | graph.memory.orders.keys()
    steps: list[Step] = []
    stored: set[Value] = set()  # By a later kernel, along with its root.
    spent: set[Value] = set()
    for value in reversed(graph.values):
        if value not in needed or value in stored or value.op in ("input", "weight"):
            continue
        if value.call and (value.op == "call" or (value in for_pytorch and not _is_only_reshaped(value, own_memory))):
            steps.append(value)
            wants = set(values_in([value.call.args, value.call.kwargs]))
            for_pytorch |= wants
        else:
            fusion = _gathered(value, roots, graph, for_gpu)
            if twice := fusion.heavy & spent:
                raise Separate(twice)
            wants = {term.detail[0] for term in fusion.loads}
            fusion.also_store({each for each in needed - stored - wants if not each.call})
            steps.append(kernel := kernel_of(fusion))
            spent |= fusion.heavy
            stored |= {operand.value for operand, _ in kernel.stores}
        if too_late := wants & stored:
            raise Separate(too_late)
        needed |= wants
    return steps[::-1]


def _is_only_reshaped(value: Value, own_memory: set[Value]) -> bool:
    """Whether a kernel can write it in this shape, which spares a call. Its elements lie as those of its source do."""
    if value.op in LEAVES or value in own_memory or value.op not in LAYOUTS:
        return value.op not in LEAVES and value not in own_memory and not value.call
    if value.op == "view":
        own, others = ([dim for dim in each.shape if not is_unit(dim)] for each in (value, value.args[0]))
        steps = [item for stride in value.detail for item in stride.steps.items()]
        if own != others or steps != [(i, 1) for i, dim in enumerate(value.shape) if not is_unit(dim)]:
            return False
    return _is_only_reshaped(value.call.args[0] if value.call else value.args[0], own_memory)


def _gathered(root: Value, roots: set[Value], graph: Graph, for_gpu: bool) -> Fusion:
    axes = Axes()
    while True:
        try:
            return Fusion(root, roots, axes, graph, for_gpu)
        except Again:
            continue
