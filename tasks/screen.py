"""Refusing a task on which no kernel could be judged, before anything is spent on it."""

import contextlib
import os
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .draws import VARIATIONS, Draws, copied, is_dense, is_real, randomise_weights, tensors_in
from .task import Task, TaskError, seeded

# The evaluator keeps the inputs and outputs of about a dozen trials, and three processes work on copies.
COPIES_NEEDED = 24
CONSTANT_HINT = "Set eval.allow_constant_output=true to go on regardless."


def screen(task: Task, allow_constant_output: bool = False) -> None:
    """Raises TaskError for a task that is too large, fails, is random or ignores its input."""
    require_room(task)
    draws = Draws(task)
    inputs = draws.draw(1)
    if elsewhere := [tensor.device for tensor in tensors_in(inputs) if tensor.device.type != "cpu"]:
        raise TaskError(f"get_inputs() must make its tensors on the CPU, not on {elsewhere[0]}.")
    if hiding := [leaf for leaf in tree_leaves(inputs) if _hides_tensors(leaf)]:
        raise TaskError(
            f"An input of the task {task.spec.name} is a {type(hiding[0]).__name__} that holds tensors, which cannot "
            "be copied or checked there. Pass tensors alone, or in tuples, lists and dicts."
        )

    def results(inputs: list[Any], seed: int = 1) -> list[Any]:
        model, inputs = randomise_weights(task.model(), 0), copied(inputs)
        before = [tensor._version for tensor in tensors_in(inputs)]
        with seeded(seed):
            output = task.run(model, inputs)
        changed = [each for each, was in zip(tensors_in(inputs), before, strict=True) if each._version != was]
        return [leaf for leaf in tree_leaves(output) if leaf is not None] + changed

    first = results(inputs)
    if not first:
        raise TaskError(f"The reference of the task {task.spec.name} returns nothing.")
    if odd := [leaf for leaf in first if not is_dense(leaf) and not isinstance(leaf, int | float)]:
        raise TaskError(
            f"The reference returns a {type(odd[0]).__name__} that cannot be compared. "
            "Return dense tensors or numbers, alone or in tuples, lists and dicts."
        )
    if narrow := [each for each in tensors_in(first) if each.is_floating_point() and not is_real(each)]:
        raise TaskError(
            f"The reference gives a {narrow[0].dtype} tensor, which cannot be compared. Convert it to a wider type."
        )
    if not _alike(first, results(inputs, seed=2)):
        raise TaskError(
            f"The reference of the task {task.spec.name} is random: two calls on the same input disagree. "
            "Pass its random numbers in as inputs."
        )
    if allow_constant_output:
        return
    for change in (torch.clone, *VARIATIONS.values(), torch.clone):
        with contextlib.suppress(TaskError):
            if not _alike(first, results(draws.varied(draws.draw(2), change, draws.free))):
                return
    raise TaskError(f"The output of the task {task.spec.name} does not depend on its input. {CONSTANT_HINT}")


def require_room(task: Task) -> None:
    size = footprint(task) or sum(each.nbytes for each in tensors_in(task.inputs()))  # They may read their own values.
    needed, room = COPIES_NEEDED * size, machine_memory()
    if needed > room:
        raise TaskError(
            f"The task {task.spec.name} is too large for this machine's memory: its tensors need {_bytes(size)}, "
            f"checking takes about {COPIES_NEEDED} times that, and there is {_bytes(room)}. "
            f"Lower these with sizes.NAME=VALUE: {task.label}."
        )


def footprint(task: Task) -> int:
    """The bytes of the inputs, weights and outputs, found without allocating them, as far as that is possible."""
    tensors = []
    with contextlib.suppress(TaskError), torch.device("meta"):
        tensors += tensors_in(inputs := task.inputs())
        tensors += tensors_in((model := task.model()).state_dict())
        tensors += tensors_in(task.run(model, inputs))
    return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


def machine_memory() -> int:
    """In bytes: the machine's, or the container's if that is less."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        return min(memory, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory


def _hides_tensors(leaf: object) -> bool:
    return not isinstance(leaf, torch.Tensor) and bool(tensors_in(getattr(leaf, "__dict__", None)))


def _alike(first: list[Any], second: list[Any]) -> bool:
    """Equal but for the last bits, which a threaded reference need not repeat."""
    for a, b in zip(map(torch.as_tensor, first), map(torch.as_tensor, second), strict=False):
        rounding = min(4 * torch.finfo(a.dtype).eps, 1e-6) if a.is_floating_point() else 0
        scale = float(a.nan_to_num(0, 0, 0).abs().mean()) if rounding and a.numel() else 0
        if a.shape != b.shape or not torch.allclose(a, b, rounding, rounding * scale, equal_nan=True):
            return False
    return len(first) == len(second)


def _bytes(count: int) -> str:
    unit, size = next(each for each in (("TiB", 2**40), ("GiB", 2**30), ("MiB", 2**20), ("B", 1)) if count >= each[1])
    return f"{count / size:.3g} {unit}"
