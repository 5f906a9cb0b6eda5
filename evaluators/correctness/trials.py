"""The inputs that a kernel is checked on, drawn from secret seeds, with their right answers."""

import contextlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ...tasks.draws import VARIATIONS, Draws, Variation, is_dense, tensors_in
from ...tasks.shapes import unseen_shapes
from ...tasks.task import Task, TaskError
from .oracle import Expected, Oracle, is_finite

POOLED_DRAWS = 6
UNSEEN_VARIATIONS = ("of both signs", "scaled by 100")


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    oracle: Oracle
    inputs: list[Any]
    expected: Expected
    may_decline: bool = False
    unseen_shape: str | None = None
    variation: tuple[str, tuple[int, ...]] | None = None  # Its name, and the inputs that it was made to.


def secret_seed() -> int:
    return secrets.randbits(63)


def workload_trials(task: Task, least_tolerance: float) -> list[Trial]:
    """The trials at one of the task's own shapes. The first has the inputs as the task draws them."""
    draws = Draws(task)
    first, second = (Oracle(task, secret_seed(), least_tolerance) for _ in range(2))

    def drawn() -> list[Any]:
        return draws.draw(secret_seed())

    first.expect(drawn())  # It learns here what the reference changes in place.
    second.expect(drawn())
    plain = _trial(f"the task's inputs ({task.label})", first, drawn)
    trials = [plain, _trial(f"the task's inputs with other weights ({task.label})", second, drawn)]
    for name in VARIATIONS:
        trials += _widest(second, draws, name, is_finite(plain.expected))
    for name, restride in (("transposed", _transposed), ("sliced", _sliced)):
        with contextlib.suppress(TaskError):
            trial = _trial(f"{name} inputs ({task.label})", second, lambda f=restride: _each_dense(f, drawn()))
            if not all(tensor.is_contiguous() for tensor in tensors_in(trial.inputs)):
                trials.append(replace(trial, may_decline=True))
    return trials


def unseen_trials(like: Sequence[Trial], least_tolerance: float) -> list[Trial]:
    """Trials at other shapes. They vary the inputs that `like` does: a tiny draw can stay in a domain by luck."""
    trials = []
    variations = [each.variation for each in like if each.variation and each.variation[0] in UNSEEN_VARIATIONS]
    for variant in unseen_shapes(like[0].oracle.task):
        with contextlib.suppress(TaskError):
            draws, oracle = Draws(variant), Oracle(variant, secret_seed(), least_tolerance)
            oracle.expect(draws.draw(secret_seed()))
            plain = _trial(f"an unseen shape ({variant.label})", oracle, lambda draws=draws: draws.draw(secret_seed()))
            varied = [_varied(oracle, draws, *each, is_finite(plain.expected)) for each in variations]
            found = [plain, *filter(None, varied)]
            trials += [replace(each, may_decline=True, unseen_shape=variant.label) for each in found]
    return trials


def _trial(name: str, oracle: Oracle, draw: Callable[[], list[Any]]) -> Trial:
    expected = oracle.expect(inputs := draw())
    if small := [key for key, each in expected.items() if each.is_small]:
        others = [oracle.expect(draw()) for _ in range(POOLED_DRAWS)]
        expected |= {key: expected[key].pooled([other[key] for other in others if key in other]) for key in small}
    return Trial(name, oracle, inputs, expected)


def _varied(oracle: Oracle, draws: Draws, name: str, positions: Sequence[int], must_be_finite: bool) -> Trial | None:
    """A trial with a variation made at `positions`, unless that takes the reference out of its domain."""

    def draw() -> list[Any]:
        return draws.varied(draws.draw(secret_seed()), VARIATIONS[name], positions)

    with contextlib.suppress(TaskError):
        trial = _trial(f"inputs {name} ({draws.task.label})", oracle, draw)
        if is_finite(trial.expected) or not must_be_finite:
            return replace(trial, variation=(name, tuple(positions)))
    return None


def _widest(oracle: Oracle, draws: Draws, name: str, must_be_finite: bool) -> list[Trial]:
    """The trial with a variation made to as many inputs as the reference can take it in, if there are any."""
    trial = _varied(oracle, draws, name, draws.free, must_be_finite) if draws.free else None
    if trial is None and len(draws.free) > 1:
        accepted: list[int] = []
        for position in draws.free:
            if more := _varied(oracle, draws, name, [*accepted, position], must_be_finite):
                trial, accepted = more, [*accepted, position]
    return [trial] if trial else []


def _each_dense(change: Variation, inputs: list[Any]) -> list[Any]:
    return tree_map(lambda leaf: change(leaf) if is_dense(leaf) and leaf.ndim else leaf, inputs)


def _transposed(x: Tensor) -> Tensor:
    """The same values, with the first dimension innermost."""
    order = list(reversed(range(x.ndim)))
    return x.permute(order).contiguous().permute(order)


def _sliced(x: Tensor) -> Tensor:
    """The same values with gaps: between rows, or between the elements of a vector."""
    width = x.shape[-1]
    wider = torch.full((*x.shape[:-1], 2 * width if x.ndim == 1 else width + 3), 1, dtype=x.dtype)
    if x.is_floating_point():
        wider.fill_(torch.nan)
    return (wider[::2] if x.ndim == 1 else wider[..., :width]).copy_(x)
