"""What the API has a subprocess do."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..archive import Candidate, Store
from ..evaluators import BASELINE_NAMES
from ..export.bundle import Bundle
from ..tasks import TaskSpec
from .subprocess_call import Say

if TYPE_CHECKING:
    from ..archive.grid import Grid
    from .budget import Budget


class LineListener:
    """A search's progress, with a line for each new best kernel."""

    def __init__(self, say: Say) -> None:
        self.note = self.stage = say

    def evaluated(self, candidate: Candidate, took_cell: bool, grid: "Grid", budget: "Budget") -> None:
        if took_cell and grid.elites()[0].id == candidate.id and candidate.evaluation and candidate.evaluation.timings:
            name, ratio = next(iter(candidate.evaluation.ratios.items()))
            self.note(f"  Candidate {candidate.id}: {ratio.median:.2f}x {BASELINE_NAMES[name]}, not yet confirmed")


def search(say: Say, spec: TaskSpec, options: list[str], name: str) -> tuple[Path, Bundle]:
    from ..conf.compose import compose
    from .run import Run

    config = compose(options)
    spec = replace(spec, dtype=config.dtype).resized(config.sizes)
    with contextlib.closing(Run(spec, config, LineListener(say))) as run, run.store:  # pyright: ignore[reportArgumentType]
        say(f"Run folder: {run.store.folder}")
        run.search()
    return run.store.folder.absolute(), bundle(say, run.store.folder, name, None)


def bundle(say: Say, folder: Path, name: str, candidate: int | None) -> Bundle:
    from ..export.selection import select

    with Store.open(folder) as store:
        return select(store, store.config, name, candidate, say, say)
