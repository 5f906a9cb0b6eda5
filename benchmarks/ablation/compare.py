"""What each part of the search is worth, at equal budgets, on recorded measurements.

Target: the full system reaches random search's final speed in a third of the evaluations, and is behind on no task.
"""

import argparse
import functools
import heapq
import shutil
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from kernelqd.archive.memory import Memory
from kernelqd.conf import SearchConfig
from kernelqd.conf.compose import compose
from kernelqd.search.confirmation import FINALISTS
from replay import SCRATCH, Draw, Table, greedy_search, product_search, random_search
from table import TASKS

METHODS = ("random", "greedy", "grid", "grid + planner", "grid + planner + memory")
Curves = dict[str, np.ndarray]  # By method: the speed-up for each seed after each evaluation.

table_of = functools.cache(Table)


def curve(draws: list[Draw], evaluations: int) -> np.ndarray:
    """The score of the winner, had the search ended after each evaluation. All methods end as the product does."""
    finalists = (
        heapq.nlargest(FINALISTS, draws[:n], key=lambda kernel: kernel.seen) for n in range(1, evaluations + 1)
    )
    return np.array([max(few, key=lambda kernel: kernel.seen * kernel.again).score for few in finalists])


def leave_lessons(task: str, evaluations: int, search: SearchConfig, folder: Path) -> None:
    product_search(table_of(task), 0, evaluations, search, folder / f"{task}.sqlite")


def compare(task: str, seeds: int, evaluations: int, search: SearchConfig, folder: Path) -> Curves:
    table, others = table_of(task), Memory(str(folder / f"not {task}"))
    for file in sorted(folder.glob("*.sqlite")):
        others.add(Memory(str(file)).lessons() if file.stem != task else [])

    def with_memory(seed: int) -> list[Draw]:
        return product_search(table, seed, evaluations, search, shutil.copy(others.file, folder / f"used by {task}"))

    searches: list[Callable[[int], list[Draw]]] = [
        lambda seed: random_search(table, seed, evaluations),
        lambda seed: greedy_search(table, seed, evaluations),
        lambda seed: product_search(table, seed, evaluations, SearchConfig(plan_share=0, surrogate=False), None),
        lambda seed: product_search(table, seed, evaluations, search, None),
        with_memory,
    ]
    runs = {name: [run(seed) for seed in range(seeds)] for name, run in zip(METHODS, searches, strict=True)}
    return {name: np.array([curve(draws, evaluations) for draws in by_seed]) for name, by_seed in runs.items()}


def report(results: dict[str, Curves]) -> None:
    print(f"| Task | {' | '.join(METHODS)} |\n|---|{'---|' * len(METHODS)}")
    means = {
        task: {name: np.log(speedups).mean(0) for name, speedups in curves.items()} for task, curves in results.items()
    }
    means["Geometric mean"] = {name: np.mean([curves[name] for curves in means.values()], 0) for name in METHODS}
    for task, curves in means.items():
        cells = []
        for mean in curves.values():
            is_level = mean >= curves["random"][-1] - 1e-9
            cells.append(f"{np.exp(mean[-1]):.2f}x, {np.argmax(is_level) + 1 if is_level.any() else 'never'}")
        print(f"| {task} | {' | '.join(cells)} |")
    errors = [
        np.log(speedups[:, -1]).std() / len(speedups) ** 0.5
        for curves in results.values()
        for speedups in curves.values()
    ]
    print("\nEach cell: the final speed-up over eager, and the evaluations to reach random search's final one.")
    print(f"The standard error over seeds is at most {max(errors):.1%}.")


def draw(results: dict[str, Curves], file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3 * -(-len(results) // 3)), layout="constrained")
    for number, (task, curves) in enumerate(results.items(), 1):
        axes = figure.add_subplot(-(-len(results) // 3), 3, number, title=task, xlabel="evaluations")
        for (name, speedups), colour in zip(curves.items(), ("0.5", "C1", "C2", "C0", "C3"), strict=True):
            mean, error = np.log(speedups).mean(0), np.log(speedups).std(0) / len(speedups) ** 0.5
            steps = np.arange(1, len(mean) + 1)
            axes.plot(steps, np.exp(mean), colour, label=name, linewidth=1.4)
            axes.fill_between(steps, np.exp(mean - error), np.exp(mean + error), color=colour, alpha=0.12, linewidth=0)
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_ylabel("speed-up over eager" if number % 3 == 1 else "")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=len(METHODS), frameon=False)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="search.OPTION=VALUE", help="for the planner's two columns")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--evaluations", type=int, default=60)
    parser.add_argument("--chart", type=Path, help="where to draw the curves; it needs matplotlib")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, ProcessPoolExecutor(2) as pool:
        shared = {"evaluations": args.evaluations, "search": compose(args.overrides).search, "folder": Path(folder)}
        list(pool.map(functools.partial(leave_lessons, **shared), args.tasks))
        curves = pool.map(functools.partial(compare, seeds=args.seeds, **shared), args.tasks)
        results = dict(zip(args.tasks, curves, strict=True))
    report(results)
    if args.chart:
        draw(results, args.chart)


if __name__ == "__main__":
    main()
