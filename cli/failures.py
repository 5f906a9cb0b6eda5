"""`inspect failures`: the refused candidates, grouped by what went wrong."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ..archive import Store
from ..evaluators import Evaluation
from .describe import counted
from .terminal import one_line, print_json, print_table, say

LONGEST = 200  # Characters of a cause.
MOST_CAUSES, EXAMPLES = 40, 3

_COMPILER_ERROR = re.compile(r"\berror(?: #[\w-]+)? ?: +(.+)")
_EXCEPTION = re.compile(r"^(?:On .*?: )?\w*(?:Error|Exception): .+", re.MULTILINE)
# What differs between two failures of one cause, and what takes its place.
_PARTICULARS = [
    (re.compile(pattern), stand_in)
    for pattern, stand_in in [
        (r" \(line \d+.*| Its (last output|SEARCH part):.*|; did you mean .*| \[-[fW].*| \{aka .*?\}", ""),
        (r" \(\w+=(?:[^()]|\([^()]*\))*\)| \(its own sizes\)", ""),
        (r"(?<![\w/])(?:~|\.{1,2})?(?:/[\w.+@-]+){2,}", "PATH"),
        (r"(?<!\w)['\"`\u2018].*?['\"`\u2019](?!\w)", "'…'"),
        (r"(?<![\w.])(?:0x[\da-fA-F]+|[\da-f]{12,}|-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?(?:x\d+)*)", "N"),
        (r"([\[(])N(?:, ?N)*,?([\])])", r"\1…\2"),
    ]
]


@dataclass(frozen=True)
class Failure:
    status: str
    cause: str
    count: int
    candidates: list[int]
    example: str  # The first one's reason, whole.


def crux(reason: str) -> str:
    """The line that says what is wrong: a compiler's first error, the last of a chain of exceptions, or the first."""
    found = _COMPILER_ERROR.findall(reason)[:1] or _EXCEPTION.findall(reason)[-1:] or reason.strip().splitlines()
    return one_line(found[0], 3 * LONGEST) if found else ""


def cause_of(reason: str) -> str:
    """Its crux, without the numbers, names and paths of one candidate."""
    cause = crux(reason)
    for pattern, stand_in in _PARTICULARS:
        cause = pattern.sub(stand_in, cause)
    return one_line(cause, LONGEST) or "No reason was given."


def grouped(refusals: Mapping[int, Evaluation]) -> list[Failure]:
    """The commonest first."""
    groups: dict[tuple[str, str], list[int]] = defaultdict(list)
    for number, evaluation in refusals.items():
        groups[evaluation.status, cause_of(evaluation.reason)].append(number)
    failures = (Failure(*key, len(ids), ids, refusals[ids[0]].reason) for key, ids in groups.items())
    return sorted(failures, key=lambda each: -each.count)


def print_failures(store: Store, json: bool) -> None:
    failures = grouped(store.history.refusals())
    if json:
        print_json(list(map(asdict, failures)))
        return
    if not failures:
        say("No candidate has been refused.")
        return
    refused, total = sum(each.count for each in failures), store.count_candidates()
    say(f"Refused: {refused:,} of {counted(total, 'candidate')}, for {counted(len(failures), 'cause')}.\n")
    rows = (
        [str(each.count), each.status, ",".join(map(str, each.candidates[:EXAMPLES])), each.cause]
        for each in failures[:MOST_CAUSES]
    )
    print_table(["count", "status", "such as", "cause"], rows)
    if rarer := failures[MOST_CAUSES:]:
        say(f"Not shown: {counted(len(rarer), 'rarer cause')}. --json has them.", "dim")
