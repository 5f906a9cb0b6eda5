"""What an LLM is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from ...archive import Candidate

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), undefined=jinja2.StrictUndefined, trim_blocks=True
)


@dataclass(frozen=True)
class Setting:
    """What is the same in every prompt of a run. It comes first, where providers can cache it."""

    task: str
    helpers: dict[str, str]
    dtype: str | None
    instructions: str
    hardware: str
    guidance: str


def write_prompt(setting: Setting, parent: Candidate | None, source: str, children: Sequence[Candidate]) -> str:
    template = _TEMPLATES.get_template("improve.md.jinja")
    return template.render(setting=setting, parent=parent, source=source, children=children)
