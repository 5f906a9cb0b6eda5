"""Inputs and weights that differ from the task's own, yet still mean something to its reference."""

import copy
from collections.abc import Callable, Collection
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from .task import Task, seeded

Variation = Callable[[Tensor], Tensor]

VARIATIONS: dict[str, Variation] = {
    "of both signs": lambda x: x * (torch.randint_like(x, 2) * 2 - 1),
    "that are all negative": lambda x: -x.abs(),
    "scaled by 0.001": lambda x: x * 0.001,
    "scaled by 100": lambda x: x * 100,
}


def is_dense(value: object) -> TypeGuard[Tensor]:
    return isinstance(value, Tensor) and value.layout == torch.strided


def is_real(value: object) -> bool:
    """Whether it holds numbers that can be computed with. PyTorch has no arithmetic on 8-bit and 4-bit floats."""
    return isinstance(value, Tensor) and is_dense(value) and value.is_floating_point() and value.element_size() > 1


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if is_dense(leaf)]


def copied(tree: Any) -> Any:
    return tree_map_only(Tensor, torch.clone, tree)


def is_float8(dtype: torch.dtype) -> bool:
    return str(dtype).startswith("torch.float8")


def widened(tensor: Tensor) -> Tensor:
    """8-bit floats as float32, which PyTorch can compute with."""
    return tensor.float() if is_float8(tensor.dtype) else tensor


def is_finite(tree: Any) -> bool:
    return all(widened(tensor).isfinite().all() for tensor in tensors_in(tree))


class Draws:
    """Draws a task's inputs.

    `free` lists the positions, among the flattened inputs, of those that hold arbitrary real numbers. Only
    they are varied. Integers, masks, quantised values, labels stored as floats and "fixed" inputs stay as drawn.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        inputs, others = task.inputs(1), tree_leaves(task.inputs(2))
        names = task.argument_names + [""] * len(inputs)
        self._domains = [task.domains.get(names[i]) for i, given in enumerate(inputs) for _ in tree_leaves(given)]
        leaves = tree_leaves(inputs)
        floats = [i for i, leaf in enumerate(leaves) if is_real(leaf)]
        floats = [i for i in floats if self._domains[i] != "fixed" and leaves[i].numel()]
        self.free = [i for i in floats if not _is_whole(leaves[i])] or floats
        self._repeating = [i for i in self.free if torch.equal(leaves[i], others[i])]

    def at(self, task: Task) -> "Draws":
        """The same for the task at other sizes, or on another device."""
        draws = copy.copy(self)
        draws.task = task
        return draws

    def draw(self, seed: int) -> list[Any]:
        """The task's inputs. Those that it makes the same every time are shaken, so that no answer can be known."""

        def shaken(x: Tensor) -> Tensor:
            noise = torch.rand_like(x)
            return x * (1 - noise / 4) if x.any() else noise

        inputs = self.task.inputs(seed)
        if not self._repeating:
            return inputs
        with seeded(seed + 1, self.task.device):
            return self.varied(inputs, shaken, self._repeating)

    def varied(self, inputs: list[Any], change: Variation, positions: Collection[int]) -> list[Any]:
        """`inputs` with `change` applied at `positions`, except where that leaves a declared domain."""
        leaves, structure = tree_flatten(inputs)
        for i in positions:
            new, domain = change(leaves[i]), self._domains[i]
            if not isinstance(domain, tuple | list) or (domain[0] <= new.min() and new.max() <= domain[1]):
                leaves[i] = new
        return tree_unflatten(leaves, structure)


def randomise_weights(model: nn.Module, seed: int, device: str = "cpu") -> nn.Module:
    """Change every weight in place, since defaults of one and zero hide the steps that use them.

    Signs and zeros are kept, so that variances stay positive and sparse weights sparse. Masks are left alone.
    """
    parameters = dict(model.named_parameters(remove_duplicate=False))
    with seeded(seed + 1, device):
        for name, weight in model.state_dict().items():
            if not is_real(weight):
                continue
            if name not in parameters and _is_whole(weight) and weight.unique().numel() > 1:
                continue
            noise = torch.rand_like(weight)
            weight.copy_(noise.add_(0.5).mul_(weight) if weight.any() else noise.sub_(0.5))
    return model


def _is_whole(x: Tensor) -> bool:
    return bool((x == x.round()).all())
