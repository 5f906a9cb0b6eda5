"""Applying a reply's SEARCH/REPLACE blocks. An edit that does not fit exactly one place is an error."""

import re
import textwrap

_OPENING = re.compile(r"^[ \t]*<{5,} ?SEARCH\b", re.MULTILINE | re.IGNORECASE)
_EDIT = re.compile(
    r"^[ \t]*<{5,} ?SEARCH[ \t]*\n(.*?)^[ \t]*={5,}[ \t]*\n(.*?)^[ \t]*>{5,} ?REPLACE",
    re.MULTILINE | re.DOTALL | re.IGNORECASE,
)


class Unusable(Exception):
    """No kernel file can be had from a reply. The message is fed back to the model."""


def has_edits(text: str) -> bool:
    return bool(_OPENING.search(text))


def without_edits(text: str) -> str:
    return _EDIT.sub("", text)


def apply_edits(source: str, text: str) -> str:
    """Each edit applies to the result of those before it. Raises Unusable."""
    edits = _EDIT.findall(text)
    if len(edits) != len(_OPENING.findall(text)):
        raise Unusable("An edit is incomplete: each needs the lines <<<<<<< SEARCH, ======= and >>>>>>> REPLACE.")
    edited = source
    for number, (search, replacement) in enumerate(edits, 1):
        edited = _applied(edited, search, replacement, f"Edit {number}")
    if edited == source:
        raise Unusable("The edits change nothing.")
    return edited


def _applied(source: str, search: str, replacement: str, name: str) -> str:
    lines, wanted = source.split("\n"), search.strip("\n").split("\n")
    if not search.strip():
        raise Unusable(f"{name} has nothing in its SEARCH part.")
    exact = [(i, i + len(wanted)) for i in range(len(lines)) if lines[i : i + len(wanted)] == wanted]
    places = exact or _loosely(lines, wanted)
    if len(places) == 1:
        start, end = places[0]
        new = replacement.removesuffix("\n").split("\n") if replacement else []
        return "\n".join(lines[:start] + _shifted(new, wanted, lines[start]) + lines[end:])
    count = len(places) or source.count(search.strip())  # A part of a line will do too.
    if count == 1:
        return source.replace(search.strip(), replacement.strip())
    problem = f"matches {count} places; include more lines" if count else "matches nowhere in the file"
    raise Unusable(f"{name} {problem}. Its SEARCH part:\n{textwrap.shorten(search, 400)}")


def _loosely(lines: list[str], wanted: list[str]) -> list[tuple[int, int]]:
    """The spans of lines that match when all whitespace and blank lines are left out."""
    own = [(i, "".join(line.split())) for i, line in enumerate(lines) if line.strip()]
    texts = ["".join(line.split()) for line in wanted if line.strip()]
    windows = (own[i : i + len(texts)] for i in range(len(own)))
    return [(window[0][0], window[-1][0] + 1) for window in windows if [text for _, text in window] == texts]


def _shifted(new: list[str], wanted: list[str], found: str) -> list[str]:
    """The replacement, indented by as much more as the file is than the SEARCH part."""

    def indent(line: str) -> int:
        return len(line) - len(line.lstrip())

    shift = indent(found) - indent(next(line for line in wanted if line.strip()))
    return [" " * max(0, indent(line) + shift) + line.lstrip() if shift and line.strip() else line for line in new]
