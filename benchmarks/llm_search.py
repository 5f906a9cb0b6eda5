"""What the search adds to a model, at equal tokens: synthesis alone, the first kernel, a plain loop, the full search.

Targets, as geometric means: the full search at 3x synthesis alone, 1.3x the first kernel and 1.1x the plain loop, with
80% of episodes ending in a right kernel. Run it again to resume.
"""

import argparse
import contextlib
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from kernelqd.archive import Candidate, Proposal, Store
from kernelqd.archive.folder import DATABASE
from kernelqd.conf.compose import compose
from kernelqd.evaluators import EXPERT, Evaluation, Job
from kernelqd.evaluators.cluster import open_cluster
from kernelqd.mutators.llm.connection import connect
from kernelqd.mutators.llm.mutator import Llm
from kernelqd.mutators.llm.order import Order
from kernelqd.search.components import setting_of
from kernelqd.tasks import read_task

KERNELQD = Path(sys.executable).with_name("kernelqd")
COMMON = ["eval.baselines=[eager]", "memory.enabled=false"]
METHODS = {"synthesis": "Over synthesis", "first": "Over the first kernel", "loop": "Over the loop", "search": "Itself"}


def search(task: str, folder: Path, options: list[str]) -> None:
    start = ["resume", folder] if (folder / DATABASE).exists() else ["search", f"task={task}", f"run_dir={folder}"]
    subprocess.run([KERNELQD, *start, *COMMON, *options], check=True)


def plain_loop(task: str, folder: Path, options: list[str], tokens: int) -> None:
    """Write a kernel, and then improve the best one. A failure is sent back once. The prompts are the search's own."""
    config, spec = compose([*COMMON, *options, "llm.judge=false", "llm.agent=false"]), read_task(task)
    store = Store.open(folder, to_write=True) if (folder / DATABASE).exists() else Store.create(folder, config, spec)
    with store, contextlib.closing(open_cluster(spec, config, print)) as cluster:
        store.set(hardware=cluster.device.hardware)
        (name, model), *_ = connect(config.llm).items()
        llm = Llm({name: model}, config.llm, setting_of(spec, config, cluster, "", None), store, config.seed)

        def evaluate(proposal: Proposal, fault: str | None = None) -> None:
            job = Job(proposal.source, "search", {elite.cell: elite.fitness for elite in store.elites() if elite.cell})
            evaluation = Evaluation("rejected", fault) if fault else cluster.submit(job).result()
            with store.atomic():
                store.add_evaluation(number := store.add_candidate(proposal).id, evaluation, "search", 0.0)
            llm.tell(store.candidate(number))

        for candidate in store.candidates():
            llm.tell(candidate)
        if not store.candidates():
            evaluate(Proposal(spec.as_kernel, "reference"))
        while store.transcript.spending().new_tokens < tokens:
            call = store.transcript.save(model.send(llm.ask(next_order(store.candidates()[1:], name))))
            if (outcome := llm.use(call)).proposal:
                evaluate(outcome.proposal, outcome.fault)


def next_order(made: list[Candidate], model: str) -> Order:
    best = max(made, key=lambda candidate: candidate.fitness, default=None)
    if made and made[-1].has_fault and made[-1].mutator != "llm_repair":
        return Order("repair", model, (made[-1].id,), made[-1].genes["base"])
    if not best or not best.fitness:
        return Order("write", model)
    return Order("edit" if len(made) % 2 else "rewrite", model, (best.id,), best.fitness)


def kernels_of(folder: Path) -> dict[str, list[str]]:
    """Each method's result. The loop has no confirmation, so it is credited with the best of its three fittest."""
    with Store.open(folder / "loop") as store:
        first = next(candidate for candidate in store.candidates()[1:] if candidate.fitness)
        found = {"first": [store.source(first.id)], "loop": [store.source(best.id) for best in store.fittest(3)]}
    return found | {method: [(folder / method / "best.py").read_text()] for method in ("synthesis", "search")}


def confirmed(task: str, folder: Path, repeats: int) -> dict[str, list[dict[str, float]]]:
    """Each method's speed-ups, over eager and over the search's kernel beside it. None was chosen for its luck."""
    if not (results := folder / "confirmed.json").exists():
        kernels, spec = kernels_of(folder), read_task(task).against(str(folder / "search" / "best.py"))
        with contextlib.closing(open_cluster(spec, compose(COMMON), print)) as cluster:

            def measured(source: str) -> dict[str, float]:
                evaluation = cluster.submit(Job(source, "confirm")).result()
                return {name: ratio.median for name, ratio in evaluation.ratios.items()}

            chosen = {method: found[0] for method, found in kernels.items()}
            chosen["loop"] = max(kernels["loop"], key=lambda source: measured(source).get(EXPERT, 0.0))
            rounds = [{method: measured(source) for method, source in chosen.items()} for _ in range(repeats)]
        (folder / "loop" / "best.py").write_text(chosen["loop"])
        results.write_text(json.dumps({method: [figures[method] for figures in rounds] for method in METHODS}))
    return json.loads(results.read_text())


def print_table(tasks: list[str], top: Path, repeats: int) -> None:
    """The search's kernel beside itself shows the noise."""
    print(f"| Task | Over eager | {' | '.join(METHODS.values())} | Tokens: loop, search | Episodes right |")
    print("|---" * 8 + "|")
    rows = []
    for task in tasks:
        results = confirmed(task, folder := top / Path(task).stem, repeats)
        row = [median(figures["eager"] for figures in results["search"])]
        rows.append(row := row + [1 / median(figures[EXPERT] for figures in results[method]) for method in METHODS])
        with Store.open(folder / "loop") as loop, Store.open(folder / "search") as full:
            tokens = ", ".join(f"{store.transcript.spending().new_tokens / 1000:.0f}k" for store in (loop, full))
            right = [any(full.candidate(n).fitness for n in episode.candidates) for episode in full.episodes.all()]
        figures = " | ".join(f"{figure:.2f}x" for figure in row)
        print(f"| `{folder.name}` | {figures} | {tokens} | {sum(right)} of {len(right)} |", flush=True)
    means = (geometric_mean(column) for column in zip(*rows, strict=True))
    print(f"| Geometric mean | {' | '.join(f'{mean:.2f}x' for mean in means)} | | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", help="names or files")
    parser.add_argument("--llm", nargs="+", default=[], metavar="OPTION", help="such as llm.model=NAME")
    parser.add_argument("--to", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--tokens", type=int, default=60_000, help="for each task and method, as budget.tokens")
    parser.add_argument("--repeats", type=int, default=3, help="confirmations of each result")
    parser.add_argument("--only", choices=["synthesis", "loop", "search", "table"])
    args = parser.parse_args()
    for task in args.tasks:
        folder = args.to / Path(task).stem
        if args.only in (None, "synthesis"):
            search(task, folder / "synthesis", ["budget.evaluations=20"])
        if args.only in (None, "loop"):
            plain_loop(task, folder / "loop", args.llm, args.tokens)
        if args.only in (None, "search"):
            search(task, folder / "search", [*args.llm, f"budget.tokens={args.tokens}"])
    if args.only in (None, "table"):
        print_table(args.tasks, args.to, args.repeats)


if __name__ == "__main__":
    main()
