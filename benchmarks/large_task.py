"""Seconds and peak memory of evaluating a layer norm over one 256 MB tensor on the CPU, beside a revision.

Target: 10 s an evaluation and 4 GB. 1505bfe needs about 11 GB.
"""

import argparse
import time
from collections.abc import Callable
from typing import TypeVar

from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import read_task
from kernelqd.tasks.task import Task
from process_memory import PeakMemory
from revisions import Evaluations, add_tree_options, trees

T = TypeVar("T")

COLS = 4096


def measure(name: str, args: argparse.Namespace) -> None:
    def timed(step: str, work: Callable[[], T]) -> T:
        with PeakMemory() as peak:
            began = time.perf_counter()
            result = work()
            seconds = time.perf_counter() - began
        print(f"| {name} | {step} | {seconds:.1f} s | {peak.bytes / 1e9:.1f} GB |", flush=True)
        return result

    spec = read_task("layer_norm", {"rows": args.rows, "cols": COLS})
    with timed("Opening", lambda: Evaluations(spec, ["backend=cpp", "eval.baselines=[eager]"])) as evaluations:
        source = Structures(Task(spec)).seeds()[0].source
        evaluations.build(source)
        for number in range(args.evaluations):
            timed(f"Evaluation {number + 1}", lambda: evaluations.search(source))
        if args.confirm:
            timed("Confirmation", lambda: evaluations.confirm(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16384, help=f"of {COLS} float32 values")
    parser.add_argument("--evaluations", type=int, default=2)
    parser.add_argument("--confirm", action="store_true", help="also the long measurement that `check` makes")
    add_tree_options(parser)
    args = parser.parse_args()
    print("| Code | Step | Took | Peak memory |\n|---|---|---|---|", flush=True)
    with trees(args) as sides:
        for tree in sides:
            tree.call(measure, tree.name, args)


if __name__ == "__main__":
    main()
