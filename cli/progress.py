"""A search as it goes: a status line on a terminal, and one plain line for each evaluation elsewhere."""

from typing import TYPE_CHECKING, Self

from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ..archive import Candidate
from .describe import speedups, spending
from .terminal import console, plain

if TYPE_CHECKING:
    from ..archive.grid import Grid
    from ..search.budget import Budget


class Progress:
    def __init__(self) -> None:
        self._console = console()
        self._spinner = Spinner("dots")
        # Drawing takes a core for a moment, so it is done seldom.
        self._live = Live(self._spinner, console=self._console, refresh_per_second=2, transient=True)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def say(self, text: str) -> None:
        self._console.print(plain(text))

    def note(self, text: str) -> None:
        self._console.print(plain(text), style="yellow")

    def stage(self, text: str) -> None:
        self._spinner.update(text=Text(plain(text)))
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
        if not self._console.is_terminal:
            print(line, flush=True)
            return
        style = None if took_cell else "dim"
        self._console.print(line, style=style, soft_wrap=False, no_wrap=True, overflow="ellipsis")
        best = next((speedups(elite.evaluation) for elite in grid.elites() if elite.evaluation), "") or "none"
        total = f"/{budget.limits.evaluations}" if budget.limits.evaluations else ""
        status = f"{budget.evaluations}{total} evaluations, {budget.seconds:.0f} s, {len(grid)} cells, best {best}"
        calls = f", {spending(budget.spending)}" if budget.spending.calls else ""
        self._spinner.update(text=Text(status + calls))
