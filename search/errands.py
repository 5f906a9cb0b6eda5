"""What the API has done `elsewhere`."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..archive import Candidate, Store
from ..export.shipment import Shipment
from ..tasks import TaskSpec
from .elsewhere import Say

if TYPE_CHECKING:
    from ..archive.grid import Grid
    from .budget import Budget


class Lines:
    """A search's progress, with a line for each new best kernel."""

    def __init__(self, say: Say) -> None:
        self.note = self.stage = say

    def evaluated(self, candidate: Candidate, took_cell: bool, grid: "Grid", budget: "Budget") -> None:
        if took_cell and grid.elites()[0].id == candidate.id and candidate.evaluation and candidate.evaluation.timings:
            self.note(f"  Candidate {candidate.id}: {candidate.fitness:.2f}x eager, not yet confirmed")


def search(say: Say, spec: TaskSpec, options: list[str], name: str) -> tuple[Path, Shipment]:
    from ..conf.compose import compose
    from .run import Run

    config = compose(options)
    spec = replace(spec, dtype=config.dtype).resized(config.sizes)
    with contextlib.closing(Run(spec, config, Lines(say))) as run, run.store:  # pyright: ignore[reportArgumentType]
        say(f"Run folder: {run.store.folder}")
        run.search()
    return run.store.folder.absolute(), ship(say, run.store.folder, name, None)


def ship(say: Say, folder: Path, name: str, candidate: int | None) -> Shipment:
    from ..export.selection import select

    with Store.open(folder) as store:
        return select(store, name, candidate, say)
