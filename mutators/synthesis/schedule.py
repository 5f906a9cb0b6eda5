"""The structural choices that turn one Graph into different kernel files."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal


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

    def neighbours(self) -> Iterator["Schedule"]:
        """The schedules that differ from this in one choice."""
        for name, options in _OPTIONS.items():
            yield from (replace(self, **{name: option}) for option in options if option != getattr(self, name))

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


_OPTIONS = {
    "own_products": (True, False),
    "threads": ("static", "serial", "dynamic", "cooperative"),
    "memory": ("prefetch", "plain", "stream"),
    "keep": (True, False),
    "staged": (False, True),
    "vector": (True, False),
}
