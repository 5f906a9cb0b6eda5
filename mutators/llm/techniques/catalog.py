"""The pages, where each applies, and which fit a task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....evaluators import Roofline
from ....evaluators.protocol.target import Architecture, Target
from .traits import Trait, traits_of

MOST_CHOSEN = 2


@dataclass(frozen=True)
class Page:
    name: str
    summary: str  # One line.
    text: str  # Markdown, with its example.


@dataclass(frozen=True)
class _Entry:
    name: str
    summary: str
    fits: dict[tuple[Trait, ...], int]  # A task with all of these traits gives the page this priority.
    runs_on: Callable[[Architecture], bool] = lambda arch: True

    def priority(self, traits: set[Trait]) -> int:
        return max((priority for needed, priority in self.fits.items() if traits.issuperset(needed)), default=0)


_CPU = (_Entry("packed_matmul", "A register-tiled matmul with packed weights", {("dense",): 5}),)
_BY_BACKEND: dict[str, tuple[_Entry, ...]] = {"cpp": _CPU}


def pages(target: Target) -> list[Page]:
    """All that apply to the target's back end and architecture."""
    return [_page(entry, target) for entry in _entries(target)]


def chosen(target: Target, rooflines: Sequence[Roofline], task_text: str, dtype: str | None) -> list[Page]:
    """The pages that fit a task best, the best first: two at most. Without rooflines, its text alone decides."""
    traits = traits_of(rooflines, task_text, dtype)
    fitting = [entry for entry in _entries(target) if entry.priority(traits)]
    fitting.sort(key=lambda entry: -entry.priority(traits))
    return [_page(entry, target) for entry in fitting[:MOST_CHOSEN]]


def _entries(target: Target) -> list[_Entry]:
    return [entry for entry in _BY_BACKEND.get(target.backend, ()) if not target.arch or entry.runs_on(target.arch)]


def _page(entry: _Entry, target: Target) -> Page:
    file = Path(__file__).with_name("cpu" if target.backend == "cpp" else "gpu") / f"{entry.name}.md"
    return Page(entry.name, entry.summary, file.read_text(encoding="utf-8"))
