"""Which of a problem's workloads a task keeps. Every candidate is checked and timed on each, so they are few."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from ..source import is_size

CPU_COUNT, CPU_BYTES = 3, 16 << 20
GPU_COUNT, GPU_BYTES = 4, 512 << 20
UNSIZED_CPU_COUNT = 2
RANKED_COUNT = 8
NEAR_SMALLEST = 110  # Percent. Where weights alone pass the limit, workloads that add so little are within it.

Ranking = Literal["last", "mean", "geom"]  # Which benchmarks' times make a leaderboard's score.


@dataclass(frozen=True)
class Choice:
    """Positions among the problem's workloads, smallest first."""

    cpu: list[int]
    gpu: list[int]

    @property
    def kept(self) -> list[int]:
        return list(dict.fromkeys(self.cpu + self.gpu))

    @classmethod
    def by_bytes(cls, sizes: Sequence[int]) -> Self:
        """Evenly through those that are within each device's limit."""
        order = _ascending(sizes)

        def within(limit: int) -> list[int]:
            return [i for i in order if sizes[i] <= limit or 100 * sizes[i] <= NEAR_SMALLEST * sizes[order[0]]]

        return cls(_spread(within(CPU_BYTES), CPU_COUNT), _spread(within(GPU_BYTES), GPU_COUNT))

    @classmethod
    def by_settings(cls, rows: Sequence[Mapping[str, Any]]) -> Self:
        """Where only running the problem's code would tell the bytes, the product of the sizes ranks them."""
        order = _ascending([_product(row) for row in rows])
        return cls(order[:UNSIZED_CPU_COUNT], _spread(order, GPU_COUNT))

    @classmethod
    def by_ranking(cls, rows: Sequence[Mapping[str, Any]], ranking: Ranking) -> Self:
        """A GPU takes those that decide the score. In an arithmetic mean, the largest do."""
        order = sorted((i for i, row in enumerate(rows) if rows.index(row) == i), key=lambda i: _product(rows[i]))
        ranked = {"last": [rows.index(rows[-1])], "mean": order[-GPU_COUNT:], "geom": _spread(order, RANKED_COUNT)}
        return cls(cls.by_settings(rows).cpu, ranked[ranking])


def _product(row: Mapping[str, Any]) -> int:
    return math.prod(max(1, n) for value in row.values() for n in _factors(value))


def _ascending(sizes: Sequence[int]) -> list[int]:
    """The first of each size."""
    first = {size: i for i, size in reversed(list(enumerate(sizes)))}
    return [first[size] for size in sorted(first)]


def _spread(order: list[int], count: int) -> list[int]:
    return list(dict.fromkeys(order[round(step * (len(order) - 1) / (count - 1))] for step in range(count)))


def _factors(value: Any) -> tuple[int, ...]:
    return () if not is_size(value) else value if isinstance(value, tuple) else (value,)
