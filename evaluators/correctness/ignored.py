"""NaN and infinity in the places of an input that the reference ignores: masked, padded or in the future."""

import contextlib
from collections.abc import Callable, Collection

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ...tasks.draws import copied, is_dense
from ...tasks.task import TaskError
from .expectation import as_real
from .oracle import Inputs, Oracle

Places = dict[int, Tensor]  # A mask, by an input's position among the flattened ones.

TAIL = 0.78  # Where it starts. That is made odd, so that no tile of a kernel's starts there too.


def last_places(oracle: Oracle, inputs: Inputs, positions: Collection[int]) -> Places:
    """The elements that are late in every dimension. Earlier results may not depend on them."""
    places, leaves = {}, tree_leaves(inputs)
    for i in positions:
        places[i] = torch.zeros_like(leaves[i], dtype=torch.bool)
        places[i][tuple(slice(min(size - 1, int(TAIL * size) | 1), None) for size in leaves[i].shape)] = True
    return places


def unused_places(oracle: Oracle, inputs: Inputs, positions: Collection[int]) -> Places:
    """The elements whose gradient is zero with either sign of the inputs. Raises TaskError if an input has none."""
    places = {i: torch.ones_like(tree_leaves(inputs)[i], dtype=torch.bool) for i in positions}
    with contextlib.suppress(RuntimeError):  # It cannot be differentiated.
        for sign in (1, -1):
            leaves, structure = tree_flatten(copied(inputs))
            varied = [(sign * leaves[i]).requires_grad_() for i in positions]
            with torch.enable_grad():
                for i, leaf in zip(positions, varied, strict=True):
                    leaves[i] = leaf.clone()  # The reference may change it in place.
                outputs = tree_leaves(oracle.differentiable_outputs(tree_unflatten(leaves, structure)))
            outputs = [output for output in outputs if is_dense(output) and output.requires_grad]
            gradients = torch.autograd.grad(
                outputs, varied, list(map(torch.rand_like, outputs)), materialize_grads=True
            )
            places = {i: places[i] & (gradient == 0) for i, gradient in zip(positions, gradients, strict=True)}
        if all(mask.any() for mask in places.values()):
            return places
    raise TaskError("The reference uses every element.")


PLACES: dict[str, Callable[[Oracle, Inputs, Collection[int]], Places]] = {
    "in their last places": last_places,
    "where they are masked": unused_places,
}


def with_nans(oracle: Oracle, inputs: Inputs, places: Places) -> tuple[Inputs, dict[str, Tensor]]:
    """The inputs, and by result the elements that no value in those places changes. Raises TaskError.

    Where NaN reaches any of those in the reference, it spares the rest by its tiling alone, and that binds no kernel.
    """
    own = oracle.native_results(inputs)

    def unchanged(values: Callable[[Tensor], Tensor | float]) -> dict[str, Tensor]:
        other = oracle.native_results(_filled(inputs, places, values))
        if other.keys() != own.keys() or any(as_real(own[name]).shape != as_real(other[name]).shape for name in names):
            raise TaskError("The form of the reference's results depends on those places.")
        return {name: as_real(own[name]) == as_real(other[name]) for name in names}

    names = [name for name, value in own.items() if value is not None]
    high, low, spared = unchanged(lambda x: 100.0), unchanged(lambda x: -100.0), unchanged(_not_finite)
    checked = {name: high[name] & low[name] for name in names}
    if any((checked[name] & ~spared[name]).any() for name in names) or not any(map(torch.any, checked.values())):
        raise TaskError("The reference does not ignore those places.")
    return _filled(inputs, places, _not_finite), checked


def _filled(inputs: Inputs, places: Places, values: Callable[[Tensor], Tensor | float]) -> Inputs:
    leaves, structure = tree_flatten(inputs)
    for i, mask in places.items():
        leaves[i] = torch.empty_like(leaves[i]).copy_(torch.where(mask, values(leaves[i]), leaves[i]))
    return tree_unflatten(leaves, structure)


def _not_finite(x: Tensor) -> Tensor:
    """NaN in the place of about half of its values, and an infinity of the same sign in the others'."""
    return torch.where(x.abs() < x.abs().mean(), torch.nan, x * torch.inf)
