"""`inspect candidates`, `inspect elites` and `inspect ID`."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

from rich.syntax import Syntax

from ..archive import Call, Candidate, Store
from ..evaluators import AXES
from .describe import UNCONFIRMED, as_json, dollars, outcome, print_evaluation, speedups
from .episodes import as_one_call
from .failures import crux
from .terminal import console, one_line, plain, print_json, print_table, say

LONGEST_DIFFED = 5000  # Lines. The time that difflib takes grows with their square.
_INLINE_SOURCE = re.compile(r'^(\w+ = r"""\n.*?^"""\n)', re.DOTALL | re.MULTILINE)  # C++ or CUDA.


@dataclass(frozen=True)
class Dossier:
    """A candidate's long texts."""

    source: str  # Empty if an LLM's reply held no kernel.
    base: int | None  # The ancestor that `diff` starts from.
    diff: str
    call: Call | None  # For an agent's candidate, its episode's first, with the episode up to it as the reply.

    @classmethod
    def of(cls, store: Store, candidate: Candidate) -> Self:
        source, parents = store.source(candidate.id), candidate.parents
        while parents and not store.source(parents[0]):  # What such a parent was to edit is edited again.
            parents = store.candidate(parents[0]).parents
        base = parents[0] if parents and source else None
        changes = diff(store.source(base), source) if base else ""
        if episode := candidate.genes.get("episode"):
            return cls(source, base, changes, as_one_call(store, store.episodes.get(episode), candidate))
        call = candidate.genes.get("call") if candidate.is_from_llm else None
        return cls(source, base, changes, store.transcript.call(call) if call else None)


def diff(old: str, new: str) -> str:
    """The hunks of a unified diff."""
    before, after = (text.removesuffix("\n").split("\n") for text in (old, new))
    if max(len(before), len(after)) > LONGEST_DIFFED:
        return f"@@ Files of more than {LONGEST_DIFFED:,} lines are not compared. @@"
    return "\n".join([*difflib.unified_diff(before, after, lineterm="")][2:])


def print_candidates(store: Store, json: bool) -> None:
    _print_all(store, store.candidates(), json, "There is no candidate so far.")


def print_elites(store: Store, json: bool) -> None:
    _print_all(store, store.elites(), json, "No kernel has been right so far.")


def print_list(candidates: Iterable[Candidate], hardware: str | None) -> None:
    def cells(candidate: Candidate) -> list[str]:
        start = [str(candidate.id), ",".join(map(str, candidate.parents)), candidate.mutator]
        cell = candidate.evaluation.cell_name if candidate.evaluation else ""
        return [*start, outcome(hardware, candidate), cell, gist(candidate)]

    print_table(["id", "from", "mutator", "vs eager", "/".join(AXES), "what"], map(cells, candidates))


def gist(candidate: Candidate) -> str:
    """What it tried or, if it was refused, why."""
    evaluation = candidate.evaluation
    return one_line(crux(evaluation.reason) if evaluation and not evaluation.fitness else candidate.summary, 160)


def print_candidate(store: Store, candidate: Candidate, json: bool) -> None:
    """The long parts come first, so that the verdict stays on the screen."""
    texts, evaluation, best = Dossier.of(store, candidate), candidate.evaluation, store.best()
    is_confirmed = bool(best and best.is_confirmed and best.candidate == candidate)
    if json:
        more = {"evaluation": evaluation and as_json(evaluation), "confirmed": is_confirmed}
        print_json(_row(candidate) | asdict(texts) | more)
        return
    if call := texts.call:
        _section(f"Prompt to {call.model}", call.prompt, "markdown")
        _section(f"Reply ({dollars(call.usd)}{', cut at the token limit' * call.is_cut})", call.reply or "", "markdown")
    if texts.source:
        _section("Source", texts.source, "python")
    if texts.base:
        _section(f"Diff from candidate {texts.base}", texts.diff or "No line differs.", "diff")
    parents = f" from {', '.join(map(str, candidate.parents))}" if candidate.parents else ""
    say(f"Candidate {candidate.id}, by {candidate.mutator}{parents}: {candidate.summary}".removesuffix(": "), "bold")
    if not evaluation:
        say("pending")
        return
    how = ", confirmed in fresh processes" if is_confirmed else ", unconfirmed"
    say(f"{evaluation.status}: {speedups(evaluation)}{how}" if evaluation.timings else evaluation.status)
    print_evaluation(evaluation)


def _print_all(store: Store, candidates: list[Candidate], json: bool, if_none: str) -> None:
    if json:
        print_json(list(map(_row, candidates)))
        return
    if not candidates:
        say(if_none)
        return
    print_list(candidates, hardware := store.get("hardware"))
    timed_on = {each.evaluation.hardware for each in candidates if each.evaluation and each.evaluation.timings}
    if hardware in timed_on:
        say(UNCONFIRMED, "dim")
    if timed_on - {hardware}:
        say(f"elsewhere: timed on other hardware than {hardware}.", "dim")


def _section(title: str, text: str, language: str) -> None:
    out, text = console(), plain(text).rstrip("\n") + "\n"
    say(f"── {one_line(title)} ".ljust(min(out.width, 80), "─"), "bold")
    if not out.is_terminal:
        print(text)
        return
    for number, part in enumerate(_INLINE_SOURCE.split(text) if language == "python" else [text]):
        out.print(Syntax("", "cuda" if number % 2 else language, theme="ansi_dark").highlight(part), end="")
    say()


def _row(candidate: Candidate) -> dict[str, Any]:
    evaluation = candidate.evaluation
    return {
        "id": candidate.id,
        "parents": candidate.parents,
        "mutator": candidate.mutator,
        "summary": candidate.summary,
        "strategy": candidate.genes.get("strategy"),
        **{name: getattr(evaluation, name, None) for name in ("status", "cell", "speedup", "hardware")},
    }
