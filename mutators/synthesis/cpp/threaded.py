"""What the CPU's functions of all kernel families share: their loops, and the split among threads."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from ..kernel import Kernel, Operand
from ..launch import Argument
from ..poly import ONE, Poly
from ..printing import listed
from ..signature import Counters, indented
from ..sizes import Sizes
from ..values import Value
from .function import RESERVED, VectorFunction, counted, each, nested
from .schedule import CppSchedule

LEAST_WORK = 100_000  # In the units of `Kernel.work`. Waking threads for less costs more than it saves.
SHORT = 64  # Elements. A loop over fewer is not unrolled.


@dataclass(frozen=True)
class Setting:
    """An "entry" is called from Python. A "stage" and a "block" are called by a chain, the latter on one thread."""

    schedule: CppSchedule
    sizes: Sizes
    role: Literal["entry", "stage", "block"]
    is_main: bool
    in_cache: Collection[Value] = ()


class Function(VectorFunction):
    """The base of a family's printer, which gives the function's `body`."""

    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        super().__init__(kernel, RESERVED, setting.sizes.names)
        self.setting, self.schedule = setting, setting.schedule
        is_small = not setting.is_main and kernel.work() < LEAST_WORK
        self.threads = "serial" if setting.role == "block" else "static" if is_small else self.schedule.threads
        self.threads = "serial" if self.schedule.threads == "serial" else self.threads
        self.prefetches = self.schedule.vector and self.schedule.memory != "plain" and not is_small
        is_for_memory = not set(self.results) & set(setting.in_cache)
        self.streams = self.prefetches and self.schedule.memory == "stream" and is_for_memory
        self.may_fail = any(term.op == "pick" for term in kernel.terms)
        self.outer = counters("i", self.kept)
        self.inner = counters("k", [axis for axis in kernel.reduced if axis != kernel.last])
        self.unroll = "<UNROLL>" if kernel.size([kernel.last]) >= SHORT else ""

    def body(self) -> list[str]:
        raise NotImplementedError

    def text(self, name: str) -> str:
        body = ["bool failed = false;", *self.body(), "return failed;"] if self.may_fail else self.body()
        if constants := [f"{self.sizes[axis]} = {self.kernel.size([axis])}" for axis in self._constant_axes()]:
            body.insert(0, f"constexpr long {', '.join(constants)};")
        head = f"""{'extern "C"' if self.setting.role == "entry" else "static"} {"bool" if self.may_fail else "void"}"""
        declarations = [self.declaration(*each) for each in self.parameters()]
        return "\n".join([listed(f"{head} {name}(", declarations, ") {"), *indented(body), "}"])

    def parameters(self) -> list[tuple[str, Argument]]:
        constants = [self.sizes[axis] for axis in self._constant_axes()]
        return [each for each in super().parameters() if each[0] not in constants]

    def is_never_longer(self, terms: int) -> bool:
        """Whether its reductions have at most so many terms, at any size."""
        return (Poly.product(self.kernel.axes[axis] for axis in self.kernel.reduced).constant or math.inf) <= terms

    def loops(self, which: Counters) -> list[str]:
        return [counted(counter, self.extent(axes)) for counter, axes in which.items()]

    def each(self, bounds: str, body: Sequence[str]) -> list[str]:
        return each(f"each{self.unroll}", bounds, body)

    def in_parallel(self, own: Sequence[str], heads: Sequence[str], body: Sequence[str], grain: str = "") -> list[str]:
        """The loops `heads`, shared among threads that each begin with `own`."""
        loops, ending = nested(heads, body), ["fence();"] * self.streams
        if self.threads == "serial":
            return [*own, *loops, *ending]
        sharing = f"for{f' collapse({len(heads)})' * (len(heads) > 1)} {self._sharing(grain)}"
        if not own and not ending:
            return [f"#pragma omp parallel {sharing} {self.worth_it()}", *loops]
        return self.in_team([*own, f"#pragma omp {sharing} nowait", *loops, *ending])

    def in_team(self, body: Sequence[str]) -> list[str]:
        return [f"#pragma omp parallel {self.worth_it()}", "{", *indented(body), "}"]

    def worth_it(self) -> str:
        least = LEAST_WORK * self.kernel.elements.at() / max(1.0, self.kernel.work())
        return f"if ({self.extent(range(len(self.kernel.axes)))} > {float(f'{least:.1g}'):.0f})"

    def streaming(self, operands: Sequence[Operand]) -> list[Operand]:
        """Of each large tensor that is passed through in order, one operand. Those are worth prefetching."""
        if not self.prefetches:
            return []
        large = [each for each in operands if self.kernel.size(each.axes) == self.kernel.elements.at()]
        dense = [each for each in large if each.strides[-1] == ONE and each.value not in self.setting.in_cache]
        return list({each.value: each for each in dense if not (self.streams and each in self.stored)}.values())

    def _sharing(self, grain: str) -> str:
        return f"schedule(dynamic{f', {grain}' * bool(grain)})" if self.threads == "dynamic" else "schedule(static)"

    def _constant_axes(self) -> list[int]:
        kernel = self.kernel
        return [axis for axis, size in enumerate(kernel.axes) if size.constant and axis != kernel.leading]


def counters(letter: str, axes: Sequence[int]) -> dict[str, list[int]]:
    return {f"{letter}{i}" if len(axes) > 1 else letter: [axis] for i, axis in enumerate(axes)}
