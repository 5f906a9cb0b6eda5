"""Printing. Text from users, kernels and models is never read as markup or as a terminal's control codes."""

import contextlib
import json
import os
import re
import sys
import textwrap
from collections.abc import Generator, Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console, RenderableType

# With the marks that turn the direction of writing, by which code can be made to look like other code.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
NARROWEST = 24  # Characters that a table's last column needs, to stand beside the others.


def console(stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


def plain(text: str) -> str:
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r\n", "\n"))


def one_line(text: str, most: int | None = None) -> str:
    line = " ".join(plain(text).split())
    return line if most is None or len(line) <= most else line[: most - 1] + "…"


def say(text: str = "", style: str | None = None) -> None:
    console().print(plain(text), style=style)


def complain(text: str) -> None:
    console(stderr=True).print(f"error: {plain(text)}", style="red")


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The last column takes the room that is left, or lines of its own. rich's tables take a millisecond a row."""
    cells = [list(map(one_line, row)) for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    indent, total = sum(widths), console().width
    for row in cells:
        *first, last = row
        start = "".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(first, widths, strict=True))
        if indent + cell_len(last) <= total:
            lines = [start + last]
        elif indent + NARROWEST <= total:
            lines = textwrap.wrap(last, total, initial_indent=start, subsequent_indent=" " * indent)
        else:
            lines = [start, *textwrap.wrap(last, total, initial_indent=" " * 4, subsequent_indent=" " * 4)]
        text = "\n".join(map(str.rstrip, lines))
        if row is cells[0]:
            say(text, "bold")
        else:
            print(text)


def print_rich(drawing: RenderableType) -> None:
    with (out := console()).capture() as captured:
        out.print(drawing, soft_wrap=False)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextlib.contextmanager
def stdout_to_stderr() -> Generator[None]:
    """A task's own prints must not land in the JSON."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
