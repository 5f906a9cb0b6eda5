"""The inputs that a kernel is checked on, drawn from secret seeds, with their right answers."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ...tasks.draws import VARIATIONS, Draws, Variation, is_dense, tensors_in
from ...tasks.shapes import unseen_shapes
from ...tasks.task import Task, TaskError
from .oracle import Expected, Oracle, is_finite

POOLED_DRAWS = 6


@dataclass(frozen=True, eq=False)
class Trial:
    name: str
    oracle: Oracle
    inputs: list[Any]
    expected: Expected
    may_decline: bool = False
    unseen_shape: str | None = None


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
    for name, change in VARIATIONS.items():
        trials += _varied(f"inputs {name} ({task.label})", second, draws, change, is_finite(plain.expected))
    for name, restride in (("transposed", _transposed), ("sliced", _sliced)):
        with contextlib.suppress(TaskError):
            trial = _trial(f"{name} inputs ({task.label})", second, lambda f=restride: _each_dense(f, drawn()), True)
            if not all(tensor.is_contiguous() for tensor in tensors_in(trial.inputs)):
                trials.append(trial)
    return trials


def unseen_trials(task: Task, least_tolerance: float) -> list[Trial]:
    trials = []
    for variant in unseen_shapes(task):
        with contextlib.suppress(TaskError):
            draws, oracle = Draws(variant), Oracle(variant, secret_seed(), least_tolerance)
            oracle.expect(draws.draw(secret_seed()))
            name = f"an unseen shape ({variant.label})"
            found = [_trial(name, oracle, lambda draws=draws: draws.draw(secret_seed()))]
            for variation in ("of both signs", "scaled by 100"):
                finite = is_finite(found[0].expected)
                found += _varied(f"inputs {variation} of {name}", oracle, draws, VARIATIONS[variation], finite)
            trials += [Trial(each.name, oracle, each.inputs, each.expected, True, variant.label) for each in found]
    return trials


def _trial(name: str, oracle: Oracle, draw: Callable[[], list[Any]], may_decline: bool = False) -> Trial:
    expected = oracle.expect(inputs := draw())
    if small := [key for key, each in expected.items() if each.is_small]:
        others = [oracle.expect(draw()) for _ in range(POOLED_DRAWS)]
        expected |= {key: expected[key].pooled([other[key] for other in others if key in other]) for key in small}
    return Trial(name, oracle, inputs, expected, may_decline)


def _varied(name: str, oracle: Oracle, draws: Draws, change: Variation, must_be_finite: bool) -> Iterator[Trial]:
    """A trial with `change` made to all the inputs that the reference can take it in, if there are any."""

    def attempt(positions: list[int]) -> Trial | None:
        def draw() -> list[Any]:
            return draws.varied(draws.draw(secret_seed()), change, positions)

        with contextlib.suppress(TaskError):
            trial = _trial(name, oracle, draw)
            return trial if is_finite(trial.expected) or not must_be_finite else None

    trial = attempt(draws.free) if draws.free else None
    if trial is None and len(draws.free) > 1:
        accepted: list[int] = []
        for position in draws.free:
            if more := attempt([*accepted, position]):
                trial, accepted = more, [*accepted, position]
    if trial:
        yield trial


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
