"""The search of `make run`, beside a revision. Target: a kernel as fast as that of 1505bfe, in half the time.

Each search starts as on a new machine, with empty caches and no memory of earlier runs.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from revisions import Tree, add_tree_options, trees


def search(tree: Tree, seed: int, overrides: list[str]) -> str:
    with tree.environment() as environment, tempfile.TemporaryDirectory() as folder:

        def kernelqd(*words: str) -> bytes:
            return subprocess.check_output([sys.executable, "-P", "-m", "kernelqd.cli", *words], env=environment)

        run, began = str(Path(folder, "run")), time.perf_counter()
        kernelqd("search", "task=cross_entropy", "budget=quick", f"seed={seed}", f"run_dir={run}", *overrides)
        seconds = time.perf_counter() - began
        summary = json.loads(kernelqd("inspect", run, "--json"))
    speedups = ", ".join(f"{ratio:.2f}x {name}" for name, ratio in summary["best"]["speedup"].items() if ratio)
    return f"| {tree.name} | {seed} | {seconds:.0f} s | {summary['evaluations']} | {speedups} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for both searches")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add_tree_options(parser)
    args = parser.parse_args()
    print("| Code | Seed | Took | Evaluations | Confirmed speed-up |\n|---|---|---|---|---|", flush=True)
    with trees(args) as sides:
        for seed in args.seeds:
            for tree in reversed(sides) if seed % 2 else sides:  # So that the machine's drift favours neither.
                print(search(tree, seed, args.overrides), flush=True)


if __name__ == "__main__":
    main()
