"""Matching the nodes of traces that were made at different sizes.

`contiguous` and `reshape` copy only where they must, so a trace with a size of one may lack a clone that others have.
"""

from collections.abc import Sequence

import torch
from torch.fx import Graph, Node

from .values import NotLowered

aten = torch.ops.aten


def origin(node: Node) -> tuple[str, str]:
    """The name and the operator of the reference's own step that `node` was decomposed from."""
    sources = node.meta.get("from_node")
    return (sources[0].name, sources[0].target) if sources else (node.name, str(node.target))


def is_optional_copy(node: Node) -> bool:
    """Whether it is a clone that the reference makes only for some strides."""
    return node.target is aten.clone.default and not origin(node)[1].startswith("aten.clone.")


def aligned(graphs: Sequence[Graph]) -> list[tuple[Node, ...]]:
    """For each step, its node in each graph. A graph that lacks an optional copy is given one. Raises NotLowered."""
    longest = max(graphs, key=lambda graph: len(graph.nodes))
    return list(zip(*(_completed(graph, longest) for graph in graphs), strict=True))


def _completed(graph: Graph, longest: Graph) -> list[Node]:
    """A copy of `graph` with the nodes of `longest`, under their names."""
    result, remaining = Graph(), list(reversed(graph.nodes))
    twins: dict[Node, Node] = {}  # For a node of `longest`, the one of `graph` that gives its values.
    made: dict[Node, Node] = {}
    for node in longest.nodes:
        inputs = _inputs(node)
        if remaining and _kind(own := remaining[-1]) == _kind(node) and _inputs(own) == [twins[n] for n in inputs]:
            twins[node], arguments = remaining.pop(), iter(inputs)
            args, kwargs = torch.fx.map_arg((own.args, own.kwargs), lambda _, given=arguments: made[next(given)])
        elif is_optional_copy(node):
            own = twins[node] = twins[inputs[0]]
            args, kwargs = (made[inputs[0]],), node.kwargs
        else:
            raise NotLowered("the reference takes another path at other sizes")
        made[node] = result.create_node(node.op, node.target, args, kwargs, node.name)
        made[node].name, made[node].meta = node.name, node.meta | {"val": own.meta.get("val")}
    return list(made.values())


def _inputs(node: Node) -> list[Node]:
    """With repeats."""
    found: list[Node] = []
    torch.fx.map_arg((node.args, node.kwargs), found.append)
    return found


def _kind(node: Node) -> tuple[str, str, bool]:
    target = aten.view.default if node.target is aten._unsafe_view.default else node.target
    return node.op, str(target), is_optional_copy(node)
