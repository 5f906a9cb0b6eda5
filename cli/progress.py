"""A search as it goes: a line for each evaluation, and off a terminal one for each stage."""

from typing import TYPE_CHECKING

from ..archive import Candidate
from . import status
from .describe import speedups, spending
from .terminal import console, plain

if TYPE_CHECKING:
    from ..archive.grid import Grid
    from ..search.budget import Budget


class Progress:
    def __init__(self) -> None:
        self._console = console()

    def say(self, text: str) -> None:
        self._console.print(plain(text))

    def note(self, text: str) -> None:
        self._console.print(plain(text), style="yellow")

    def stage(self, text: str) -> None:
        status.stage(text)
        if not self._console.is_terminal:
            self.say(text)

    def evaluated(self, candidate: Candidate, took_cell: bool, grid: "Grid", budget: "Budget") -> None:
        evaluation = candidate.evaluation
        assert evaluation
        if evaluation.cell:
            speed = speedups(evaluation) or "unmeasured"
            outcome = f"{'*' if took_cell else ' '} {speed:>32}  {evaluation.cell_name:<33}"
            outcome += f" {candidate.summary}"
        else:
            outcome = f"  {evaluation.status}: {' '.join(evaluation.reason.split())[:160]}"
        line = plain(f"{candidate.id:4} {candidate.mutator:<11} {outcome}".rstrip())
        if self._console.is_terminal:
            style = None if took_cell else "dim"
            self._console.print(line, style=style, soft_wrap=False, no_wrap=True, overflow="ellipsis")
        else:
            print(line, flush=True)
        best = next((speedups(elite.evaluation) for elite in grid.elites() if elite.evaluation), "") or "none"
        total = f"/{budget.limits.evaluations}" if budget.limits.evaluations else ""
        calls = f", {spending(budget.spending)}" if budget.spending.calls else ""
        status.detail(f"{budget.evaluations}{total} evaluations, {len(grid)} cells, best {best}{calls}")


class StagesOnly:
    """For a run that only serves tool calls, whose callers print the results."""

    stage = staticmethod(status.stage)

    def note(self, text: str) -> None:
        console(stderr=True).print(plain(text), style="yellow")

    def evaluated(self, candidate: Candidate, took_cell: bool, grid: "Grid", budget: "Budget") -> None:
        pass
