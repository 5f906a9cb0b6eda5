"""Bytes moved between host and device, and calls of the reference, in one evaluation, beside a revision.

It runs on the tests' simulated GPU, which counts every byte that crosses. The task logs its own calls.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import read_task
from kernelqd.tasks.task import Task
from revisions import ROOT, Evaluations, add_tree_options, trees

sys.path.append(str(ROOT / "tests"))
from simulation import SimulatedGpus

T = TypeVar("T")

# In a worker, the reference is the eager baseline. Elsewhere it gives expected values.
LOGGING = """

class Model(Model):
    def forward(self, x, residual):
        import sys
        is_baseline = sys.argv[0].endswith(("fork_server.py", "__main__.py"))
        with open({log!r}, "a") as log:
            print("baseline" if is_baseline else "device" if x.device.index == 0 else x.device.type, file=log)
        return super().forward(x, residual)
"""
HEADINGS = "Code", "Step", "Bytes to the device", "Bytes to the host", "Reference on the host", "On the device"


def measure(name: str, gpus: SimulatedGpus, log: Path, args: argparse.Namespace) -> None:
    spec = read_task("add_rmsnorm", {"rows": args.rows, "cols": args.cols})
    logged = replace(spec, source=spec.source + LOGGING.format(log=str(log)))

    def counted(step: str, work: Callable[[], T], times: int = 1) -> T:
        log.write_text("")
        before, results = gpus.bytes_moved(), [work() for _ in range(times)]
        moved = [now - was for now, was in zip(gpus.bytes_moved(), before, strict=True)]
        calls = Counter(log.read_text().split())
        figures = [f"{count / times:,.0f}" for count in (*moved, calls["cpu"], calls["device"], calls["baseline"])]
        print(f"| {name} | {step} | {' | '.join(figures)} |", flush=True)
        return results[0]

    overrides = [f"backend={args.backend}", "eval.baselines=[eager]"]
    with counted("Opening", lambda: Evaluations(logged, overrides)) as evaluations:
        source = Structures(Task(spec), evaluations.target).seeds()[0].source
        counted("The first evaluation", lambda: evaluations.search(source))
        counted("A later evaluation", lambda: evaluations.search(source), args.evaluations)
        counted("A confirmation", lambda: evaluations.confirm(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=["cuda", "triton"], default="cuda")
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--cols", type=int, default=1024)
    parser.add_argument("--evaluations", type=int, default=3, help="after the first, to take the mean of")
    add_tree_options(parser)
    args = parser.parse_args()
    print(f"add_rmsnorm at {args.rows} x {args.cols}: a call's inputs take {2 * 4 * args.rows * args.cols:,} bytes.\n")
    print(f"| {' | '.join(HEADINGS)} | As the timed baseline |\n|---|{'---|' * len(HEADINGS)}", flush=True)
    with trees(args) as sides, tempfile.TemporaryDirectory() as folder, SimulatedGpus(folder) as gpus:
        for tree in sides:
            tree.call(measure, tree.name, gpus, Path(folder, "calls"), args, environment=gpus.environment)


if __name__ == "__main__":
    main()
