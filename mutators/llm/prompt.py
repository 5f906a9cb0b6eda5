"""What an LLM is told. Each prompt starts with all that a run's prompts share, where providers can cache it."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from ...archive import Candidate
from ...evaluators import BASELINE_NAMES, EXPERT, Cell, Kind, Roofline, cell_name
from .guidance import MAX_SECTION
from .models import tokens_in

FULL_DETAIL = 3  # At 2 the other elites lose their code, at 1 the history goes too, and at 0 the guidance.

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
)
_BASELINES = BASELINE_NAMES | {
    "eager": "PyTorch eager",
    "autotune": "torch.compile with max-autotune",
    EXPERT: "an expert's kernel",
}
_TEMPLATES.globals.update(MAX_SECTION=MAX_SECTION, BASELINES=_BASELINES)  # pyright: ignore


@dataclass(frozen=True)
class Setting:
    """What is the same in every prompt of a run."""

    task: str
    helpers: dict[str, str]
    dtype: str | None
    instructions: str
    hardware: str
    guidance: str
    kind: Kind
    is_timed: bool
    rooflines: Sequence[Roofline] = ()
    cuda_graphs: bool = False

    def cell_name(self, cell: Cell) -> str:
        return cell_name(cell, self.kind)


@dataclass(frozen=True)
class Shown:
    """A candidate with its text."""

    candidate: Candidate
    source: str

    def beside(self, other: "Shown | None") -> str:
        """As a code block: only how it differs from `other`, where that is much shorter."""
        if other:
            lines = difflib.unified_diff(other.source.split("\n"), self.source.split("\n"), n=1, lineterm="")
            if len(diff := "\n".join(list(lines)[2:])) < len(self.source) / 2:
                return f"As a diff from candidate {other.candidate.id}:\n\n```diff\n{diff}\n```"
        return f"```python\n{self.source.strip()}\n```"


def render(template: str, room: int, **context: Any) -> str | None:
    """The prompt at the most detail that fits in `room` tokens, or None if it fits at none."""
    for detail in range(FULL_DETAIL, -1, -1):
        prompt = _TEMPLATES.get_template(f"{template}.md.jinja").render(context, detail=detail)
        if tokens_in(prompt) <= room:
            return prompt
    return None
