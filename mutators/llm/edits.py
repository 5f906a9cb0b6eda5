"""Applying a reply's SEARCH/REPLACE blocks. An edit that does not fit exactly one place is an error."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_OPENING = re.compile(r"^[ \t]*<{5,} ?SEARCH\b", re.MULTILINE | re.IGNORECASE)
_DIVIDER = re.compile(r"^[ \t]*={5,}[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^[ \t]*>{5,} ?REPLACE", re.MULTILINE | re.IGNORECASE)
MOST_EDITS, MOST_PLACES = 100, 100


class _Edit(NamedTuple):
    start: int  # In the reply.
    end: int
    search: str
    replacement: str


class Unusable(Exception):
    """No kernel file can be had from a reply. The message is fed back to the model."""


def has_edits(text: str) -> bool:
    return bool(_OPENING.search(text))


def without_edits(text: str) -> str:
    bounds = [0, *(bound for edit in _edits_in(text) for bound in (edit.start, edit.end)), len(text)]
    return "".join(text[start:end] for start, end in zip(bounds[::2], bounds[1::2], strict=True))


def apply_edits(source: str, text: str) -> str:
    """Each edit applies to the result of those before it. Raises Unusable."""
    edits = list(_edits_in(text))
    if len(edits) != len(_OPENING.findall(text)):
        raise Unusable("An edit is incomplete: each needs the lines <<<<<<< SEARCH, ======= and >>>>>>> REPLACE.")
    return replaced(source, [(edit.search, edit.replacement) for edit in edits])


def replaced(source: str, edits: Sequence[tuple[str, str]]) -> str:
    """`source` with each pair's first text replaced by its second. Raises Unusable."""
    if len(edits) > MOST_EDITS:
        raise Unusable(f"The reply holds more than {MOST_EDITS} edits. Give the whole file.")
    edited = source
    for number, (search, replacement) in enumerate(edits, 1):
        edited = _applied(edited, search, replacement, f"Edit {number}")
    if edited == source:
        raise Unusable("The edits change nothing.")
    return edited


def _edits_in(text: str) -> Iterator[_Edit]:
    """The complete ones."""
    position = 0
    while (
        (opening := _OPENING.search(text, position))
        and (divider := _DIVIDER.search(text, opening.end()))
        and (closing := _CLOSING.search(text, divider.end()))
    ):
        search, position = text[opening.end() : divider.start()].partition("\n")[2], closing.end()
        yield _Edit(opening.start(), position, search, text[divider.end() : closing.start()])


def _applied(source: str, search: str, replacement: str, name: str) -> str:
    lines, wanted = source.split("\n"), search.strip("\n").split("\n")
    if not search.strip():
        raise Unusable(f"{name} has no text to search for.")
    places = _spans(lines, wanted) or _loosely(lines, wanted)
    if len(places) == 1:
        start, end = places[0]
        new = replacement.removesuffix("\n").split("\n") if replacement else []
        return "\n".join(lines[:start] + _shifted(new, wanted, lines[start]) + lines[end:])
    count = len(places) or source.count(search.strip())  # A part of a line will do too.
    if count == 1:
        return source.replace(search.strip(), replacement.strip())
    problem = f"matches {count} places; include more lines" if count else "matches nowhere in the file"
    raise Unusable(f"{name} {problem}. It searches for:\n{textwrap.shorten(search[:4000], 400)}")


def _loosely(lines: list[str], wanted: list[str]) -> list[tuple[int, int]]:
    """The spans of lines that match when all whitespace and blank lines are left out."""
    numbers = [i for i, line in enumerate(lines) if line.strip()]
    own, texts = (["".join(line.split()) for line in part if line.strip()] for part in (lines, wanted))
    return [(numbers[start], numbers[end - 1] + 1) for start, end in _spans(own, texts)]


def _spans(lines: list[str], wanted: list[str]) -> list[tuple[int, int]]:
    """The first few places where `wanted` stands among `lines`. Python searches a string in linear time."""
    text, part = ("\n".join(["", *given, ""]) for given in (lines, wanted))
    spans, position = [], -1
    while len(spans) < MOST_PLACES and (position := text.find(part, position + 1)) >= 0:
        spans.append((start := text.count("\n", 0, position), start + len(wanted)))
    return spans


def _shifted(new: list[str], wanted: list[str], found: str) -> list[str]:
    """The replacement, indented by as much more as the file is than the SEARCH part."""

    def indent(line: str) -> int:
        return len(line) - len(line.lstrip())

    shift = indent(found) - indent(next(line for line in wanted if line.strip()))
    return [" " * max(0, indent(line) + shift) + line.lstrip() if shift and line.strip() else line for line in new]
