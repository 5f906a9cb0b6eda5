"""The tables and the chart of suites that run.py has worked through. The chart needs matplotlib."""

import argparse
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

TINY = 50e-6  # Seconds of an eager call.
KEPT = "the reference itself"
GROUPS = ("eager call under 50 µs", "matrix products", "the rest")


@dataclass(frozen=True)
class Result:
    name: str
    kind: str = ""
    is_skipped: bool = False
    is_right: bool = False
    speedup: dict[str, float] = field(default_factory=dict)  # Confirmed in fresh processes, over all workloads.
    eager_seconds: float = 0.0  # This and the next are of the first workload.
    bound_share: float = 0.0
    evaluations: int = 0
    refused: int = 0  # Synthesised kernels that were not right.
    seconds: float = 0.0
    note: str = ""

    @property
    def gain(self) -> float:
        """Over the faster baseline. With none, PyTorch is kept."""
        return 1.0 if self.note == KEPT else max(1.0, min(self.speedup.values(), default=1.0))

    @property
    def group(self) -> str:
        return GROUPS[0 if 0 < self.eager_seconds < TINY else 1 if self.kind in ("product", "attention") else 2]

    @property
    def is_searched(self) -> bool:
        return not self.is_skipped and self.kind != "convolution"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


def print_report(results: Sequence[Result]) -> None:
    searched = [result for result in results if result.is_searched]

    def row(result: Result) -> list[object]:
        ratios = [f"{result.speedup[name]:.2f}x" if name in result.speedup else "" for name in ("eager", "compile")]
        note = "; ".join(filter(None, [result.note, f"{result.refused} refused" * bool(result.refused)]))
        figures = [f"{result.eager_seconds * 1e6:,.0f}", *ratios, f"{result.bound_share:.0%}", f"{result.seconds:.0f}"]
        return [result.name, "yes" if result.is_right else "no", *figures, note]

    def summed(title: str, some: Sequence[Result]) -> list[object]:
        gains = [result.gain for result in some]
        shares = [f"{sum(gain > bar for gain in gains) / len(gains):.0%}" for bar in (1, 1.05, 2)]
        return [title, len(gains), f"{geometric_mean(gains):.2f}x", f"{median(gains):.2f}x", *shares]

    if searched:
        print_table(
            ["Problem", "Right", "Eager, µs", "vs eager", "vs compile", "Of the bound", "Seconds", "Note"],
            map(row, searched),
        )
        groups = {"all": searched} | {
            title: [result for result in searched if result.group == title] for title in GROUPS
        }
        headings = [
            "Against the faster baseline",
            "Problems",
            "Geometric mean",
            "Median",
            "fast_1",
            "Over 1.05x",
            "fast_2",
        ]
        print_table(headings, (summed(title, some) for title, some in groups.items() if some))
        most, seconds = max(result.evaluations for result in searched), sum(result.seconds for result in searched)
        print(f"Up to {most} evaluations each, {seconds / 60:.0f} minutes in all.\n")
    if checked := [result for result in results if result.kind == "convolution" and not result.is_skipped]:
        right, fused = (
            sum(result.is_right for result in checked),
            sum(result.is_right and not result.note for result in checked),
        )
        print(f"With a convolution: {right} of {len(checked)} right, {fused} with kernels of their own.")
        print("".join(f"- {result.name}: {result.note}\n" for result in checked if not result.is_right))
    print("".join(f"- Skipped {result.name}: {result.note}\n" for result in results if result.is_skipped))


def draw(suites: dict[str, list[Result]], file: Path) -> None:
    import matplotlib.pyplot as plt

    suites = {
        title: sorted(filter(lambda r: r.is_searched, results), key=lambda r: r.gain)
        for title, results in suites.items()
    }
    figure, axes = plt.subplots(1, len(suites), figsize=(5.5 * len(suites), 7.5), layout="constrained", squeeze=False)
    for axis, (title, results) in zip(axes[0], suites.items(), strict=True):
        for colour, group in zip(("#e69f00", "#0072b2", "#009e73"), GROUPS, strict=True):
            own = {i: result.gain for i, result in enumerate(results) if result.group == group}
            bars = axis.barh(
                list(own), [gain - 1 for gain in own.values()], left=1, color=colour, label=group if own else None
            )
            axis.bar_label(bars, [f"{gain:.2f}" for gain in own.values()], padding=2, fontsize=8)
        axis.set_yticks(range(len(results)), [result.name[:34] for result in results], fontsize=8)
        axis.set(xscale="log", xlabel="speed-up over the faster of eager and torch.compile", title=title)
        ticks = [n for n in (1, 1.5, 2, 3, 5, 10, 20, 50, 100) if n < 1.4 * results[-1].gain]
        ticks = [n for n in ticks if n != 1.5 or len(ticks) < 7]
        axis.set_xticks(ticks, [f"{n:g}x" for n in ticks])
        axis.set(xlim=(1, results[-1].gain ** 1.15), ylim=(-1, len(results)))
        axis.minorticks_off()
        axis.legend(loc="lower right")
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()

    def in_order(file: Path) -> list[object]:
        return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", file.name)]

    suites = {
        folder.name: [Result(**json.loads(file.read_text())) for file in sorted(folder.glob("*.json"), key=in_order)]
        for folder in args.folders
    }
    for results in suites.values():
        print_report(results)
    if args.chart:
        draw(suites, args.chart)


if __name__ == "__main__":
    main()
