"""How a sweep's runs stand, each and in sum."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Self

from ..archive import Store
from ..archive.folder import DATABASE, is_live
from ..archive.sweep import Member, Sweep
from ..conf import UsageError
from ..evaluators import BASELINE_NAMES
from .terminal import print_json, print_table, say

BARS = (1, 2)  # The p of each fast_p.
FASTER = "faster"  # Of the baselines.


@dataclass(frozen=True)
class Standing:
    folder: str
    label: str
    state: str  # A run's own, or "waiting" or "failed".
    evaluations: int = 0
    is_right: bool = False
    speedup: dict[str, float] | None = None  # Only a confirmed one.
    error: str = ""

    @classmethod
    def of(cls, sweep: Sweep, member: Member) -> Self:
        return cls.at(sweep.folder / member.folder, member.label, member.error)

    @classmethod
    def at(cls, folder: Path, label: str, last_error: str = "") -> Self:
        names = folder.name, label
        if not (folder / DATABASE).exists():
            return cls(*names, "failed" if last_error else "waiting", error=last_error)
        try:
            with Store.open(folder) as store:
                state, evaluations, best = store.state, store.count_evaluated(), store.best()
        except UsageError as error:
            return cls(*names, "failed", error=str(error))
        error = last_error if state == "stopped" else ""
        state = "failed" if error else "waiting" if state == "stopped" and not evaluations else state
        measured = (best.evaluation.speedup or {}) if best and best.is_confirmed else {}
        speedup = {name: value for name, value in measured.items() if value}
        speedup |= {FASTER: min(speedup.values())} if speedup else {}
        return cls(*names, state, evaluations, bool(best), speedup or None, error)

    @property
    def outcome(self) -> str:
        measured = [
            f"{value:.2f}x {BASELINE_NAMES[name]}" for name, value in (self.speedup or {}).items() if name != FASTER
        ]
        return ", ".join(measured) or self.error or ("nothing was timed" if self.is_right else "no kernel was right")


def summary(standings: Sequence[Standing]) -> dict[str, dict[str, float]]:
    """By baseline, over every run. One with no gain or no result counts as 1.0x, since PyTorch is then kept."""
    sums = {}
    for name in (*BASELINE_NAMES, FASTER):
        if any(values := [(each.speedup or {}).get(name, 0.0) for each in standings]):
            shares = {f"fast_{p}": sum(value > p for value in values) / len(values) for p in BARS}
            sums[name] = {"geometric_mean": geometric_mean(max(1.0, value) for value in values), **shares}
    return sums


def print_standings(sweep: Sweep, json: bool = False) -> list[Standing]:
    standings = [Standing.of(sweep, member) for member in sweep.members]
    sums = summary(standings)
    if json:
        is_over = all(each.state in ("finished", "failed") for each in standings)
        state = "running" if is_live(sweep.folder) else "finished" if is_over else "stopped"
        print_json({"state": state, "runs": list(map(asdict, standings)), "summary": sums})
        return standings

    def figures(values: dict[str, Any], style: str) -> list[str]:
        return [style.format(values[name]) if name in values else "" for name in sums]

    rows = [
        [each.label, each.state, str(each.evaluations), *figures(each.speedup or {}, "{:.2f}x"), each.error[:160]]
        for each in standings
    ]
    for key in next(iter(sums.values()), ()):
        style = "{:.0%}" if key.startswith("fast") else "{:.2f}x"
        title = key if key.startswith("fast") else "geometric mean"
        rows.append([title, "", "", *figures({name: each[key] for name, each in sums.items()}, style), ""])
    versus = [f"vs {BASELINE_NAMES.get(name, 'the faster')}" for name in sums]
    print_table(["run", "state", "evaluations", *versus, ""], rows)
    if sums:
        say(
            "In the mean, a run with no gain or no result counts as 1.00x. fast_p is the share of all runs above p.",
            "dim",
        )
    return standings
