"""The structural choices that turn one Graph into different kernel files, and what a change of one should bring."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from ...evaluators import AXES, Cell, Limit


@dataclass(frozen=True)
class Schedule:
    """The defaults are the best first guess."""

    # How threads share the work. "cooperative" has them all work on each reduction, and meet at barriers.
    threads: Literal["static", "dynamic", "cooperative", "serial"] = "static"
    # "prefetch" asks for memory before it is needed; "stream" also writes past the caches.
    memory: Literal["prefetch", "plain", "stream"] = "prefetch"
    own_products: bool = True  # Tile matrix products here, or leave them to PyTorch.
    keep: bool = True  # Hold a costly value from one pass over a row for the next, or compute it again.
    staged: bool = False  # A kernel for each reduction and product, or as few kernels as possible.
    vector: bool = True

    def moves(self) -> Iterator["Move"]:
        for name, options in _OPTIONS.items():
            yield from (Move(self, name, option) for option in options if option != getattr(self, name))

    def neighbours(self) -> Iterator["Schedule"]:
        return (move.schedule for move in self.moves())

    def __str__(self) -> str:
        words = [
            "staged" if self.staged else "fused",
            "vector" if self.vector else "scalar",
            "one thread" if self.threads == "serial" else f"{self.threads} threads",
            *([] if self.memory == "plain" else [self.memory]),
            *([] if self.keep else ["recompute"]),
            *([] if self.own_products else ["PyTorch's products"]),
        ]
        return ", ".join(words)


@dataclass(frozen=True)
class Option:
    """One value of a choice. Gains are logarithms of the speed over that with the choice's default."""

    title: str
    level: str = ""  # Of the grid, where it decides one.
    gain: float = 0.0
    under: tuple[Limit, float] | None = None  # The limit under which the gain is another.
    doubt: float = 0.0


@dataclass(frozen=True)
class Move:
    """A change of one choice."""

    origin: Schedule
    choice: str
    value: Any

    @property
    def schedule(self) -> Schedule:
        return replace(self.origin, **{self.choice: self.value})

    @property
    def name(self) -> str:
        """The same from any origin, so that one outcome informs the others."""
        return f"{self.choice}: {getattr(self.origin, self.choice)} -> {self.value}"

    @property
    def reverse(self) -> "Move":
        return Move(self.schedule, self.choice, getattr(self.origin, self.choice))

    @property
    def option(self) -> Option:
        return _OPTIONS[self.choice][self.value]

    @property
    def changes_design(self) -> bool:
        return self.choice in ("own_products", "staged")

    def prior(self, limit: Limit) -> tuple[float, float]:
        """The gain to expect on a workload with this limit, and the doubt about it."""
        new, old = options = self.option, self.reverse.option
        gains = [each.under[1] if each.under and each.under[0] == limit else each.gain for each in options]
        return gains[0] - gains[1], max(new.doubt, old.doubt)

    def target(self, cell: Cell) -> Cell:
        """Where a kernel of `cell` should land."""
        level = self.option.level
        moved = [levels.index(level) if level in levels else at for levels, at in zip(AXES.values(), cell, strict=True)]
        return moved[0], moved[1], moved[2]


_OPTIONS: dict[str, dict[Any, Option]] = {
    "own_products": {
        True: Option("Tile the matrix products here", "register-tiled"),
        False: Option("Leave the matrix products to PyTorch", "mixed", -0.1, doubt=0.3),
    },
    "threads": {
        "static": Option("Give each thread a fixed share", "static"),
        "serial": Option("Use one thread", "serial", -0.5, ("overhead", 0.2), 0.2),
        "dynamic": Option("Let threads take work as they go", "dynamic", -0.02, ("overhead", -0.15), 0.1),
        "cooperative": Option("Have all threads work on each row", "cooperative", -0.6, doubt=0.4),
    },
    "memory": {
        "prefetch": Option("Prefetch what comes next", "streamed"),
        "plain": Option("Leave prefetching to the hardware", "vector", -0.03, ("overhead", 0.03), 0.1),
        "stream": Option("Write past the caches", "streamed", -0.25, ("memory", 0.15), 0.2),
    },
    "keep": {
        True: Option("Keep costly values between passes"),
        False: Option("Compute values again in each pass", "", -0.15, ("memory", -0.03), 0.15),
    },
    "staged": {
        False: Option("Fuse into as few kernels as possible", "fused"),
        True: Option("Give each stage a kernel of its own", "staged", -0.35, ("arithmetic", -0.07), 0.15),
    },
    "vector": {
        True: Option("Use vectors", "vector"),
        False: Option("Use scalar code", "scalar", -1.5, doubt=0.4),
    },
}
