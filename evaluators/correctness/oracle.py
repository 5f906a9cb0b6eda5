"""What the right answer is, and how far from it an honest kernel may be."""

import contextlib
import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from ...runtime.weights import named_weights
from ...tasks.draws import copied, is_dense, randomise_weights, tensors_in
from ...tasks.task import Task, TaskError
from ..tensors import named_leaves, same_bits
from .precision import Nudge, Promoting, Recording, SameEpsilon

MARGIN = 4  # A kernel may be this many times further from the exact value than the reference is.
POOLED_ELEMENTS = 256
_EPS32 = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Target:
    """One result of the reference. An element is right within `tolerance * (|exact| + scale)`."""

    own: Any  # What the reference gives: a tensor, a number or None. Of a floating tensor, only shape and dtype.
    exact: Tensor | None = None  # Only floating results have one; others must equal `own`.
    scale: float = 0.0
    noise: float = 0.0  # The reference's own largest error, in the tolerance's units.
    floor: float = 0.0

    @property
    def tolerance(self) -> float:
        return max(MARGIN * self.noise, self.floor)

    @property
    def is_small(self) -> bool:
        """Whether it has too few elements to show the reference's error in one draw."""
        return self.exact is not None and self.exact.numel() < POOLED_ELEMENTS

    def pooled(self, others: Sequence["Target"]) -> "Target":
        """With the scale and error of like trials: those of a few elements vary a hundredfold by luck."""
        scale = max(self.scale, sum(other.scale for other in others) / len(others))
        errors = (each.noise * each.scale / scale for each in (self, *others)) if scale else [self.noise]
        return replace(self, scale=scale, noise=max(errors))


Expected = dict[str, Target]  # By name: the outputs, and the inputs and weights that the reference changes.


class Oracle:
    """A task's reference with one set of secret weights."""

    def __init__(self, task: Task, seed: int, least_tolerance: float = 0.0) -> None:
        self.task, self._least_tolerance = task, least_tolerance
        self._model = randomise_weights(task.model(seed), seed)
        self.weights = copied(named_weights(self._model))
        self.changed_inputs: set[int] = set()
        self.changed_weights: set[str] = set()
        self.views: set[str] = set()  # The outputs that are views of an input or a weight.
        self._promoted: dict[torch.dtype, nn.Module] = {}

    def expect(self, inputs: list[Any], earlier: Sequence[list[Any]] = ()) -> Expected:
        """Raises TaskError. `earlier` calls matter only to a reference that changes its weights."""
        own, choices = self._run_own(inputs, earlier)
        exact = self._run_promoted(torch.float64, inputs, earlier, choices) or own
        rough = None
        if any(is_dense(value) and value.dtype == torch.float64 for value in own.values()):
            rough = self._run_promoted(torch.float32, inputs, earlier, choices)
        largest = max((tensor.numel() for tensor in tensors_in(inputs)), default=1)
        longest = max((size for tensor in tensors_in([inputs, self.weights]) for size in tensor.shape), default=1)
        return {
            name: self._target(value, exact.get(name), rough and rough.get(name), largest, longest)
            for name, value in own.items()
        }

    def outputs(self, inputs: list[Any], earlier: Sequence[list[Any]] = ()) -> dict[str, Any]:
        """What the reference itself returns, by name."""
        self._replay(self._model, earlier)
        return named_leaves(self.task.run(self._model, copied(inputs) if self.changed_inputs else inputs), "output")

    def wobbles(self, inputs: list[Any]) -> Iterator[dict[str, Any]]:
        """Exact results for inputs that differ in their last bit. They show where the task is ill-conditioned."""

        def wobbled(x: Any) -> Any:
            if not (is_dense(x) and x.is_floating_point()):
                return x
            noise = torch.rand(x.shape, dtype=torch.float64) * 2 - 1
            return x.double() * (1 + noise * min(torch.finfo(x.dtype).eps, _EPS32))

        _, choices = self._run_own(inputs, ())
        for _ in range(4):
            yield self._run_promoted(torch.float64, tree_map(wobbled, inputs), (), choices) or {}

    def other_choices(self, inputs: list[Any], picks: Tensor | None) -> Iterator[dict[str, Any]]:
        """Exact results with the near ties going other ways, without end; none if the reference never chooses.

        `picks` is a result of the kernel's that may be the indices of a ranking.
        """

        def ramp(x: Tensor) -> Tensor:
            return torch.linspace(-1, 1, x.numel(), dtype=x.dtype).view(x.shape)

        _, choices = self._run_own(inputs, ())
        nudges: list[Nudge] = [torch.zeros_like, lambda x: ramp(x) * 1e-3, lambda x: ramp(x) * -1e-3]
        if choices and picks is not None:
            yield self._run_promoted(torch.float64, inputs, (), choices, torch.zeros_like, picks) or {}
        while choices:
            nudge = nudges.pop(0) if nudges else lambda x: torch.rand_like(x) * 2 - 1
            yield self._run_promoted(torch.float64, inputs, (), choices, nudge) or {}

    def _run_own(self, inputs: list[Any], earlier: Sequence[list[Any]]) -> tuple[dict[str, Any], list[tuple]]:
        after = copied(inputs)
        is_double = any(tensor.dtype == torch.float64 for tensor in tensors_in(inputs))
        self._epsilon = torch.finfo(torch.float64).eps if is_double else _EPS32
        self._replay(self._model, earlier)
        with Recording() as recording:
            output = self.task.run(self._model, after)
        for i, (was, now) in enumerate(zip(tensors_in(inputs), tensors_in(after), strict=True)):
            if now._version and not same_bits(was, now):
                self.changed_inputs.add(i)
        for name, now in named_weights(self._model).items():
            if name in self.weights and is_dense(now) and not same_bits(self.weights[name], now):
                self.changed_weights.add(name)
        given = {each.untyped_storage().data_ptr() for each in tensors_in([after, named_weights(self._model)])}
        for name, leaf in named_leaves(output, "output").items():
            if is_dense(leaf) and leaf.untyped_storage().data_ptr() in given:
                self.views.add(name)
        return self._results(self._model, output, after), recording.choices

    def _run_promoted(
        self,
        dtype: torch.dtype,
        inputs: list[Any],
        earlier: Sequence[list[Any]],
        choices: list[tuple],
        nudge: Nudge | None = None,
        picks: Tensor | None = None,
    ) -> dict[str, Any] | None:
        """None if the reference cannot run in `dtype`, as one that reads the bits of its floats cannot."""
        mode = Promoting(dtype, choices, nudge, picks)
        if dtype not in self._promoted:
            self._promoted[dtype] = copy.deepcopy(self._model)
            for weight in named_weights(self._promoted[dtype]).values():
                weight.data = mode.promoted(weight)
        model, after = self._promoted[dtype], copied(tree_map(mode.promoted, inputs))
        with contextlib.suppress(TaskError), SameEpsilon(self._epsilon):
            with Promoting(dtype, []):
                self._replay(model, earlier)
            with mode:
                output = self.task.run(model, after)
            return self._results(model, output, after)
        return None

    def _replay(self, model: nn.Module, earlier: Sequence[list[Any]]) -> None:
        if self.changed_weights:
            for name in self.changed_weights:
                named_weights(model)[name].copy_(self.weights[name])
            for inputs in earlier:
                self.task.run(model, copied(inputs))

    def _results(self, model: nn.Module, output: Any, inputs: list[Any]) -> dict[str, Any]:
        weights, dense = named_weights(model), tensors_in(inputs)
        results = named_leaves(output, "output") | {f"input {i}": dense[i] for i in self.changed_inputs}
        results |= {f"weight {name}": weights[name] for name in self.changed_weights}
        return copied(results) if self.changed_weights else results

    def _target(self, own: Any, exact: Any, rough: Any, largest: int, longest: int) -> Target:
        if not (isinstance(own, float) or (is_dense(own) and (own.is_floating_point() or own.is_complex()))):
            return Target(own)
        given = as_real(own)
        exact = given if exact is None or as_real(exact).shape != given.shape else as_real(exact)
        exact = exact.double()
        if not (finite := given.isfinite() & exact.isfinite()).all():
            exact = torch.where(finite, exact, given.double())  # Infinities and NaNs are the reference's to place.
        size = exact.abs().nan_to_num_(0, 0, 0)
        scale = float(size.sum() / finite.sum().clamp(min=1))
        eps = _EPS32 if isinstance(own, float) else torch.finfo(given.dtype).eps
        error = (given - exact).abs_()
        if eps < _EPS32 and is_dense(rough) and as_real(rough).shape == given.shape:
            error = (as_real(rough) - exact).abs_() * (eps / _EPS32)  # Nothing is wider, so scale float32's error.
        noise = float((error / (size + scale)).nan_to_num_(0, 0, 0).max()) if given.numel() else 0.0
        # A plain loop's sum of n terms is off by about sqrt(n) ulp, where PyTorch's tree of sums is off by one.
        terms = max(longest, largest // max(1, given.numel()))
        floor = max(2 * eps, min(eps, _EPS32) * min(512, max(32, 2 * math.sqrt(terms))), self._least_tolerance)
        shell = own if isinstance(own, float) else own.new_empty(()).expand(own.shape)
        return Target(shell, exact if eps < _EPS32 else exact.float(), scale, noise, floor)


def as_real(value: Tensor | float) -> Tensor:
    tensor = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_finite(expected: Expected) -> bool:
    return all(target.exact.isfinite().all() for target in expected.values() if target.exact is not None)
