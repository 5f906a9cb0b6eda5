"""Every Triton and CUDA seed of every built-in task, built for an architecture and checked with no GPU."""

import argparse
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from kernelqd.evaluators import Job
from kernelqd.evaluators.backends import choose_targets, load_backend
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import builtin_tasks, read_task
from kernelqd.tasks.task import Task


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=["triton", "cuda"])
    parser.add_argument("tasks", nargs="*", default=list(builtin_tasks()), metavar="TASK")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--dtype")
    parser.add_argument("--first", type=int, metavar="N", help="only so many of each task's seeds")
    args = parser.parse_args()
    (target,), failures, cells = choose_targets(args.backend, args.arch, []), 0, set()
    print(load_backend(target).toolchain())
    for name in args.tasks:
        spec = read_task(name, dtype=args.dtype)
        seeds = Structures(Task(spec), target).seeds()[: args.first]
        with Evaluator(spec, target=target) as evaluator, ThreadPoolExecutor(2) as pool:
            results = list(pool.map(evaluator.evaluate, [Job(seed.source, "confirm") for seed in seeds]))
        for seed, result in zip(seeds, results, strict=True):
            is_whole = args.backend == "cuda" or "values were not checked" not in result.reason
            if result.status != "unmeasured" or "not followed" in result.reason or not is_whole:
                failures += 1
                print(f"{name}, {seed.summary}: {result.status}. {result.reason}")
        own = Counter(result.cell_name for result in results if result.cell)
        spills = sum(
            "uses" in line and " 0 bytes spilled" not in line
            for r in results
            if r.profile
            for line in r.profile.feedback
        )
        cells |= {*own}
        print(f"{name}: {len(seeds)} seeds in {len(own)} cells, {spills} launches spill: {', '.join(own)}", flush=True)
    print(f"{len(cells)} cells in all, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
