"""The candidates as the page's script gets them: a row for each, and the long texts of those that matter most."""

import itertools
from collections.abc import Iterator
from typing import Any

from ...archive import Candidate, Store
from ..candidates import Dossier, gist
from ..describe import dollars, in_lines, outcome, speed_on
from ..failures import EXAMPLES, MOST_CAUSES
from ..plan import worth_showing
from ..terminal import one_line, plain
from .run import Run, without_server

# For a page's runs together. The winner and the elites are there in any case.
MOST_DOSSIERS, MOST_CHARACTERS = 1000, 12_000_000
MOST_ANCESTORS = 30


class Lines:
    """Kernels share most of their lines with their parents, and prompts with each other, so each is kept once."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.characters = 0

    def add(self, text: str) -> list[int]:
        lines = plain(text).removesuffix("\n").split("\n") if text else []
        self.characters += sum(map(len, set(lines).difference(self.numbers)))
        return [self.numbers.setdefault(line, len(self.numbers)) for line in lines]


def rows(run: Run) -> list[list[Any]]:
    def row(each: Candidate) -> list[Any]:
        figures = outcome(run.hardware, each), round(speed_on(run.hardware, each) or 0, 4)
        cell = each.evaluation.cell_name if each.evaluation else ""
        return [each.id, each.parents, each.mutator, *figures, cell, gist(each)]

    return list(map(row, run.candidates.values()))


def dossiers(run: Run, store: Store, lines: Lines, runs: int) -> dict[int, dict[str, Any]]:
    """By candidate, within this run's share of the page."""
    essential = {each.id for each in (*run.lineage[:1], *run.grid.elites.values())}
    found, most_characters = {}, lines.characters + MOST_CHARACTERS // runs
    for number in dict.fromkeys(itertools.chain(essential, _by_interest(run))):
        if number not in essential and (len(found) >= MOST_DOSSIERS // runs or lines.characters > most_characters):
            break
        found[number] = _dossier(run.candidates[number], store, lines)
    return found


def _by_interest(run: Run) -> Iterator[int]:
    """What the page links to, and then the rest, the fastest first."""
    yield from (each.id for each in run.lineage[:MOST_ANCESTORS])
    yield from (each.candidate for each in reversed(run.records))
    yield from (number for each in run.failures[:MOST_CAUSES] for number in each.candidates[:EXAMPLES])
    yield from (best.id for number in sorted(worth_showing(run.plan)) if (best := run.plan.evidence[number].best))
    yield from sorted(run.candidates, key=lambda number: -(speed_on(run.hardware, run.candidates[number]) or 0))


def _dossier(candidate: Candidate, store: Store, lines: Lines) -> dict[str, Any]:
    texts, evaluation = Dossier.of(store, candidate), candidate.evaluation
    call = texts.call and {
        "model": one_line(without_server(texts.call.model)),
        "cost": dollars(texts.call.usd),
        "prompt": lines.add(texts.call.prompt),
        "reply": lines.add(texts.call.reply or ""),
    }
    return {
        "summary": one_line(candidate.summary),
        "evaluation": lines.add(
            "\n".join(line.removeprefix("  ") for line, _ in in_lines(evaluation)) if evaluation else ""
        ),
        "source": lines.add(texts.source),
        "base": texts.base,
        "diff": lines.add(texts.diff),
        "call": call,
    }
