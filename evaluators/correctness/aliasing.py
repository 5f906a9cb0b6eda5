"""Which results share memory with an input, a weight or one another."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...tasks.draws import is_dense
from ..protocol.errors import Refusal
from ..protocol.tensors import RemoteTensor

Aliases = frozenset[tuple[str, str]]  # An output's name, and that of a tensor with which it has elements in common.

MOST_WORK = 10**6  # For NumPy's exact test. Beyond it, tensors whose extents overlap are taken to share elements.


def named_arguments(inputs: Iterable[Any], weights: Mapping[str, Any]) -> dict[str, Any]:
    return {f"input {i}": x for i, x in enumerate(inputs)} | {f"the weight {name}": x for name, x in weights.items()}


def find_aliases(outputs: Mapping[str, Any], given: Mapping[str, Any]) -> Aliases:
    """Among tensors, of this process or of a worker. `given` are the inputs and the weights."""
    outputs, given = _places(outputs), _places(given)
    pairs = [(name, other) for name in outputs for other in (*given, *outputs) if other in given or other < name]
    return frozenset(
        pair for pair in pairs if _share_elements(outputs[pair[0]], given.get(pair[1]) or outputs[pair[1]])
    )


def require_aliases(outputs: Mapping[str, Any], given: Mapping[str, Any], expected: Aliases) -> None:
    """Raises Refusal. A caller who writes to one of two such tensors would see the difference in the other."""
    found = find_aliases(outputs, given)
    for name, other in sorted(found - expected):
        raise Refusal("wrong", f"{name} shares memory with {other}; the reference's does not.")
    for name, other in sorted(expected - found):
        if other in given or other in outputs:
            raise Refusal("wrong", f"{name} is a copy; the reference's shares memory with {other}.")


def _places(leaves: Mapping[str, Any]) -> dict[str, RemoteTensor]:
    places = {name: RemoteTensor.of(leaf) if is_dense(leaf) else leaf for name, leaf in leaves.items()}
    return {name: place for name, place in places.items() if isinstance(place, RemoteTensor)}


def _share_elements(first: RemoteTensor, second: RemoteTensor) -> bool:
    """Exactly, since the two halves of a chunk interleave. No memory is read."""

    def as_array(tensor: RemoteTensor) -> np.ndarray:
        size = tensor.dtype.itemsize
        strides = tuple(stride * size for stride in tensor.strides)
        interface = {"shape": tensor.shape, "strides": strides, "typestr": f"|V{size}", "data": (tensor.address, True)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    try:
        return first.overlaps(second) and np.shares_memory(as_array(first), as_array(second), MOST_WORK)  # pyright: ignore
    except (np.exceptions.TooHardError, OverflowError, ValueError):
        return True
