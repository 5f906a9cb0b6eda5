"""One result of the reference, and how far from it an honest kernel may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ...tasks.draws import is_dense, widened
from .chunks import in_chunks
from .pieces import Piece

MARGIN = 4  # A kernel may be this many times further from the exact value than the reference is.
POOLED_ELEMENTS = 256
EPS32 = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Expectation:
    """An element is right within `tolerance * (|exact| + scale) + slack`."""

    native: Any  # What the reference gives in its own precision. Of a floating tensor, only shape and dtype are kept.
    exact: Tensor | None = None  # Only floating results have one; others must equal `native`.
    scale: float = 0.0
    noise: float = 0.0  # The reference's own largest error, in the tolerance's units.
    floor: float = 0.0
    is_finite: bool = True
    slack: float = 0.0  # On extreme inputs: what a few steps in their last bit can do to a result.
    outliers: float = 0.0  # There, too: the share of the elements that may be off, as long as they are finite.
    checked: Tensor | None = None  # Which elements count, where not all do.

    @property
    def tolerance(self) -> float:
        return max(MARGIN * self.noise, self.floor)

    @property
    def is_small(self) -> bool:
        """Whether it has too few elements to show the reference's error in one draw."""
        return self.exact is not None and self.exact.numel() < POOLED_ELEMENTS

    def pooled(self, others: Sequence["Expectation"]) -> "Expectation":
        """With the scale and error of like trials: those of a few elements vary a hundredfold by luck."""
        scale = max(self.scale, sum(other.scale for other in others) / len(others))
        errors = (draw.noise * draw.scale / scale for draw in (self, *others)) if scale else [self.noise]
        return replace(self, scale=scale, noise=max(errors), slack=max(draw.slack for draw in (self, *others)))

    def without_values(self) -> "Expectation":
        return replace(self, native=_shell(self.native), exact=_shell(self.exact))


Expected = dict[str, Expectation]  # By name: the outputs, and the inputs and weights that the reference changes.


class ExpectationBuilder:
    """Puts one result together from the pieces that the reference was run on."""

    def __init__(self, piece: Piece, native: Any) -> None:
        """It takes the result's form from any one piece."""
        self._is_floating = isinstance(native, float) or (
            is_dense(native) and (native.is_floating_point() or native.is_complex())
        )
        self._total, self._finite, self._sensitivity = 0.0, 0, 0.0
        if not self._is_floating:
            self._native = native.new_empty(piece.whole_shape(native)) if is_dense(native) else native
            return
        real = as_real(native)
        self._native = native.new_empty(()).expand(piece.whole_shape(native)) if is_dense(native) else native
        self._eps = EPS32 if isinstance(native, float) else torch.finfo(real.dtype).eps
        shape = piece.whole_shape(real)
        self._exact = real.new_empty(shape, dtype=torch.float64 if self._eps < EPS32 else torch.float32)
        self._error = real.new_empty(shape, dtype=torch.bfloat16)  # Its units are known only at the end.

    def add(self, piece: Piece, native: Any, exact: Any, rough: Any) -> None:
        """`exact` and `rough` are from runs in float64 and float32, where there were such."""
        if not self._is_floating:
            if is_dense(native):
                piece.of(self._native).copy_(native)
            return
        given = as_real(native)
        exact, rough = (_real_like(given, result) for result in (exact, rough))
        # Nothing is wider than float64, so its error is float32's, scaled.
        worse, factor = (rough, self._eps / EPS32) if self._eps < EPS32 else (given, 1.0)
        for own, true, rounded, kept, error in in_chunks(
            given, exact, worse, piece.of(self._exact), piece.of(self._error)
        ):
            true = true.double()
            if math.isfinite(total := float(true.abs().sum() + 0 * own.abs().max())):
                self._finite += true.numel()
            else:  # Infinities and NaNs are the reference's to place.
                finite = own.isfinite() & true.isfinite()
                true = torch.where(finite, true, own.double())
                total = float(true.abs().nan_to_num_(0, 0, 0).sum())
                self._finite += int(true.isfinite().sum())
            self._total += total
            kept.copy_(true)
            error.copy_((rounded - true).abs_().mul_(factor))

    def add_sensitivity(self, exact: Any, moved: Any) -> None:
        """`moved` is from inputs that differ in their last bit, with near ties going other ways."""
        if exact is not None and moved is not None:
            exact, moved = as_real(exact), as_real(moved)
            pairs = in_chunks(exact, moved) if exact.shape == moved.shape else None
            changes = [float((a.double() - b.double()).abs_().nan_to_num_(0).max()) for a, b in pairs or ()]
            self._sensitivity = max(self._sensitivity, *changes, 0.0 if pairs else math.inf)

    def build(self, terms: int, largest_input: int, least_tolerance: float) -> Expectation:
        """`terms` is the longest dimension of any input or weight."""
        if not self._is_floating:
            return Expectation(self._native, slack=math.inf if self._sensitivity else 0.0)
        scale, noise, count = self._total / max(1, self._finite), 0.0, self._exact.numel()
        for exact, error in in_chunks(self._exact, self._error):
            size = exact.abs().nan_to_num_(0, 0, 0).add_(scale)
            noise = max(noise, float((error / size).nan_to_num_(0, 0, 0).max()))
        # A plain loop's sum of n terms is off by about sqrt(n) ulp, where PyTorch's tree of sums is off by one.
        ulps = min(512, max(32, 2 * math.sqrt(max(terms, largest_input // max(1, count)))))
        floor = max(2 * self._eps, min(self._eps, EPS32) * ulps, least_tolerance)
        return Expectation(
            self._native, self._exact, scale, noise, floor, self._finite == count, MARGIN * self._sensitivity
        )


def as_real(value: Tensor | float) -> Tensor:
    tensor = widened(value) if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def all_finite(expected: Expected) -> bool:
    return all(expectation.is_finite for expectation in expected.values())


def _real_like(given: Tensor, result: Any) -> Tensor:
    """`result`, unless that run failed or gave another shape."""
    return real if result is not None and (real := as_real(result)).shape == given.shape else given


def _shell(value: Any) -> Any:
    return value.new_empty(()).expand(value.shape) if isinstance(value, Tensor) else value
