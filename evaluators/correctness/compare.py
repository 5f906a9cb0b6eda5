"""Comparing every element of a kernel's results with the reference's."""

import math
from typing import Any

import torch
from torch import Tensor

from ..remote import Remote, RemoteModel
from ..results import Refusal
from .oracle import MARGIN, Expected, Oracle, Target, as_real

WOBBLE_MARGIN = 8
FRUITLESS_RETRIES = 24  # Runs in a row that explain no element, after which near ties are ruled out.


def fetch_results(model: RemoteModel, results: dict[str, Any], expected: Expected) -> dict[str, Any]:
    """Copy a kernel's results out of its process. Raises Refusal if they are not of the reference's form."""
    require_form(results, {name: target.own for name, target in expected.items()})
    return {name: model.fetch(value) if isinstance(value, Remote) else value for name, value in results.items()}


def require_form(results: dict[str, Any], own: dict[str, Any]) -> None:
    if results.keys() != own.keys():
        raise Refusal("wrong", f"It returned {', '.join(results) or 'nothing'}, not {', '.join(own)}.")
    for name, value in results.items():
        if _form(value) != _form(own[name]):
            raise Refusal("wrong", f"{name} is {_form(value)}, not {_form(own[name])}.")


def compare(results: dict[str, Any], expected: Expected, oracle: Oracle, inputs: list[Any]) -> None:
    """Raises Refusal, saying where, unless rounding, conditioning or a near tie explains every difference."""
    for name, target in expected.items():
        if target.own is None:
            continue
        got = _tensor(results[name])
        if target.exact is not None and _is_plainly_right(got, target.exact, target):
            continue
        right = _tensor(target.own) if target.exact is None else target.exact
        off = _differs(got, right, target)
        if off.any() and target.exact is not None:
            others = [_tensor(each[name]) for each in oracle.wobbles(inputs) if name in each]
            others = [other for other in others if other.shape == right.shape]
            if others:
                spread = torch.stack(others).amax(0) - torch.stack(others).amin(0)
                off &= _differs(got, right, target, WOBBLE_MARGIN * spread.nan_to_num(0, 0, 0))
        if off.any():
            off = _after_near_ties(name, got, right, off, target, oracle, inputs)
        if off.any():
            raise Refusal("wrong", _report(name, got, right, off, target))


def is_near_reference(got: Any, own: Any, like: Target) -> bool:
    """Stricter than `compare`, and with no float64 run: the reference's own error is taken off the tolerance."""
    if like.exact is None or like.is_small:
        return False
    exact = as_real(own).to(like.exact.dtype)
    stricter = Target(own, exact, float(exact.abs().mean()), floor=like.tolerance * (1 - 1 / MARGIN))
    return math.isfinite(stricter.scale) and _is_plainly_right(_tensor(got), exact, stricter)


def _after_near_ties(
    name: str, got: Tensor, right: Tensor, off: Tensor, target: Target, oracle: Oracle, inputs: list[Any]
) -> Tensor:
    """Which of the elements that are `off` no other choice explains.

    Each may be explained by a different run. Together those could name an index twice, which none of them does.
    """
    picks = got.long() if got.dtype in (torch.int32, torch.int64) else None
    repeating = set() if picks is None else _axes_without_repeats(right) - _axes_without_repeats(picks)
    left, fruitless = off, 0
    for results in oracle.other_choices(inputs, picks):
        before = int(left.sum())
        if name in results and (other := _tensor(results[name])).shape == right.shape:
            left = left & _differs(got, other, target)
            repeating = repeating and repeating & _axes_without_repeats(other)
        fruitless = fruitless + 1 if int(left.sum()) == before else 0
        if not left.any() or fruitless == FRUITLESS_RETRIES:
            break
    return off if repeating else left


def _axes_without_repeats(x: Tensor) -> set[int]:
    return {axis for axis in range(x.ndim) if x.sort(axis).values.diff(dim=axis).all()}


def _form(value: Any) -> str:
    if isinstance(value, Tensor | Remote):
        return f"a {str(value.dtype)[6:]} tensor of shape {tuple(value.shape)}"
    return "None" if value is None else f"a Python {type(value).__name__}"


def _tensor(value: Any) -> Tensor:
    if isinstance(value, int):
        return torch.tensor(max(-(2**63), min(value, 2**63 - 1)))
    tensor = as_real(value)
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor  # Poison is neither 0 nor 1.


def _is_plainly_right(got: Tensor, exact: Tensor, target: Target) -> bool:
    """The common case in few passes. Any infinity or NaN fails it, and is left to `_differs`."""
    excess = (got.to(exact.dtype) - exact).abs_().sub_(exact.abs(), alpha=target.tolerance)
    return not got.numel() or float(excess.max()) <= target.tolerance * target.scale


def _differs(got: Tensor, right: Tensor, target: Target, extra: Tensor | float = 0.0) -> Tensor:
    if target.exact is None:
        return got != right
    tiny = torch.finfo(got.dtype).tiny  # Subnormal results have no relative precision.
    step = tiny * torch.finfo(got.dtype).eps if got.dtype == torch.float16 else tiny
    got, right = got.double(), right.double()
    close = (got - right).abs() <= target.tolerance * (right.abs() + target.scale) + extra + step
    return ~torch.where(right.isfinite(), close, (got == right) | (got.isnan() & right.isnan()))


def _report(name: str, got: Tensor, right: Tensor, off: Tensor, target: Target) -> str:
    error = (got.double() - right.double()).abs().nan_to_num(torch.inf)
    worst = torch.unravel_index(torch.where(off, error, -1).argmax(), off.shape) if off.ndim else ()
    where = f"{name}[{', '.join(str(int(i)) for i in worst)}]" if worst else name
    text = f"{where} is {got[worst].item():.9g}, not {right[worst].item():.9g}"
    if target.exact is not None:
        text += f" (allowed error {target.tolerance * (abs(right[worst].item()) + target.scale):.2g})"
    text += f"; {int(off.sum()):,} of {off.numel():,} elements are off."
    if got[worst].isnan() and not right[worst].isnan():
        text += " Memory that was never written, or lies outside a tensor, also reads as NaN here."
    return text
