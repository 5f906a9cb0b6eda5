"""Forecasting a kernel's speed from the run's measurements. A forecast only decides what is measured first."""

import functools
import heapq
import math
from collections import deque
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ..archive import Candidate, Proposal, Store
from ..archive.settings import SweptSetting
from .params import tunable

FEWEST = 4  # Measurements, below which it has no opinion.
KEPT = 48  # It learns from this many of the fittest candidates and of the latest, so that a long run costs no more.
FLOOR = 0.5  # Of the best fitness. How much slower a kernel is than that says nothing about the way up.
NOISE = 0.06  # Of one measurement. This and all the figures below are logarithms of speed ratios.
UNSURE = 0.15  # With a larger error, a forecast holds nothing back.
OPTIMISM = 1.0  # Errors added to a forecast when ranking, so that what is unknown gets measured.
# How far apart kernels lie that differ by a doubled parameter, a structural choice or their whole text.
DOUBLING, CHOICE, TEXT = 0.4, 0.7, 3.0
GENERAL, LOCAL = 0.1, 0.12  # The size of effects that hold for any structure, and of those that hold only nearby.

Traits = Mapping[str, float]  # A kernel as a point: its coordinates by name. The others are unknown, or zero.


def traits_of(genes: Mapping[str, Any], family: str, params: Mapping[str, Any]) -> Traits:
    schedule = genes.get("schedule", {})
    traits = {f"{name}={value}": CHOICE for name, value in schedule.items()} or {f"text={family}": TEXT}
    for name, value in params.items():
        if type(value) in (int, float) and 0 < value < math.inf:
            traits[f"#{name}"] = DOUBLING * math.log2(value)
        else:
            traits[f"{name}={value!r}"] = CHOICE
    return traits


class Forecast(NamedTuple):
    mean: float  # The logarithm of the fitness.
    error: float

    def rules_out(self, fitness: float) -> bool:
        """Whether the kernel is surely slower than that."""
        return self.error < UNSURE and self.mean + 2 * self.error < math.log(fitness)


class Surrogate:
    """A Gaussian process over structural choices and parameters."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._fittest: list[tuple[float, int]] = []
        self._latest: deque[tuple[float, int]] = deque(maxlen=KEPT)
        self._told = self._fitted_at = 0
        self._model: _Model | None = None
        self._traits_of = functools.lru_cache(4 * KEPT)(self._stored_traits)
        for setting in store.settings.fittest_and_latest(KEPT):
            self.tell_setting(setting)

    def tell(self, candidate: Candidate) -> None:
        if candidate.evaluation and not candidate.evaluation.twin and (candidate.fitness or not candidate.is_from_llm):
            self._add(candidate.fitness, candidate.id)

    def tell_setting(self, setting: SweptSetting) -> None:
        self._add(setting.result.fitness, -setting.id)

    def forecast(self, kernels: Sequence[Traits]) -> list[Forecast] | None:
        """None while there is too little to go on."""
        if self._told < FEWEST or not kernels or not max(self._fittest)[0]:
            return None
        # Idle BLAS threads spin, on the cores where kernels are being timed.
        with _threads().limit(limits=1, user_api="blas"):
            if not self._model or self._told > 1.01 * self._fitted_at:
                points = sorted({*self._fittest, *self._latest})
                self._model = _Model([self._traits_of(n) for _, n in points], [fitness for fitness, _ in points])
                self._fitted_at = self._told
            return self._model.forecast(kernels)

    def rank(self, kernels: Sequence[Traits], rng: np.random.Generator, handicaps: Any = 0) -> list[int]:
        """Their positions, the most promising first. With no opinion it keeps their order."""
        if len(kernels) < 2 or not (forecasts := self.forecast(kernels)):
            return list(range(len(kernels)))
        means, errors = np.transpose(forecasts)
        return np.argsort(handicaps - means - errors * rng.normal(OPTIMISM, 0.25, len(means))).tolist()

    def traits(self, proposal: Proposal) -> Traits:
        return _read_traits(proposal.genes, proposal.source)

    def _add(self, fitness: float, number: int) -> None:
        """`number` is a candidate's id, or minus that of a swept setting."""
        self._told += 1
        self._latest.append((fitness, number))
        (heapq.heappush if len(self._fittest) < KEPT else heapq.heappushpop)(self._fittest, (fitness, number))

    def _stored_traits(self, number: int) -> Traits:
        if number < 0:
            setting = self._store.settings.get(-number)
            return traits_of(self._store.candidate(setting.parent).genes, setting.family, setting.params)
        return _read_traits(self._store.candidate(number).genes, self._store.source(number))


class _Model:
    """The process's closed form. scikit-learn's checks of its arguments alone cost more than the rest of a step."""

    def __init__(self, kernels: Sequence[Traits], fitnesses: Sequence[float]) -> None:
        names = sorted({name for traits in kernels for name in traits})
        self._columns = {name: i for i, name in enumerate(names)}
        # A kernel that lacks a parameter stands at the middle of those that have it.
        self._origin = {n: median(t[n] for t in kernels if n in t) for n in names if n.startswith("#")}
        speeds = np.log(np.maximum(fitnesses, FLOOR * max(fitnesses)))
        self._middle = float(speeds.mean())
        self._known = self._points(kernels)
        self._inverse = np.linalg.inv(_covariance(self._known, self._known) + NOISE**2 * np.eye(len(kernels)))
        self._weights = self._inverse @ (speeds - self._middle)

    def forecast(self, kernels: Sequence[Traits]) -> list[Forecast]:
        shared = _covariance(points := self._points(kernels), self._known)
        prior = GENERAL**2 * (1 + (points**2).sum(1)) + LOCAL**2
        errors = np.sqrt(np.maximum(0, prior - (shared @ self._inverse * shared).sum(1)))
        return list(map(Forecast, (self._middle + shared @ self._weights).tolist(), errors.tolist()))

    def _points(self, kernels: Sequence[Traits]) -> np.ndarray:
        """The last column holds how far a kernel lies along all the coordinates that no measured one has."""
        points = np.zeros((len(kernels), len(self._columns) + 1))
        for point, traits in zip(points, kernels, strict=True):
            for name, value in traits.items():
                if name in self._columns:
                    point[self._columns[name]] = value - self._origin.get(name, 0.0)
                elif not name.startswith("#"):
                    point[-1] = math.hypot(point[-1], value)
        return points


def _covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    products = a @ b.T
    distances = (a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * products
    return GENERAL**2 * (1 + products) + LOCAL**2 * np.exp(-distances / 2)


def _read_traits(genes: Mapping[str, Any], source: str) -> Traits:
    file = tunable(source)
    return traits_of(genes, file.family, file.params) if file else traits_of({}, str(hash(source)), {})


@functools.cache
def _threads() -> ThreadpoolController:
    return ThreadpoolController()
