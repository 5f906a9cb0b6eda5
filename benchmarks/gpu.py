"""Synthesis's best seed on one GPU, untuned, against eager, torch.compile and the roofline.

Targets on an H100: 80% of the measured bandwidth on the memory-bound tasks, and 1.2x over torch.compile as a geometric
mean. It needs none of the search's libraries.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import geometric_mean

from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Evaluation, Job
from kernelqd.evaluators.backends import choose_targets
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.protocol.target import Target, visible_gpus
from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import read_task
from kernelqd.tasks.task import Task

# Each moves more than an H100's L2 holds. The product is smaller, since its reference runs on the CPU in float64.
SIZES = {
    "softmax": {"rows": 4096, "cols": 4096},
    "add_rmsnorm": {"rows": 4096, "cols": 4096},
    "swiglu": {"rows": 4096, "cols": 4096},
    "cross_entropy": {"rows": 4096, "classes": 8192},
    "linear_silu": {"rows": 2048, "in_features": 1024, "out_features": 2048},
}
SLOWEST_STEP = 45  # Seconds that are kept in hand for one evaluation.


def measure(name: str, sizes: dict[str, int], targets: list[Target], deadline: float) -> tuple[Evaluation, str] | None:
    """The faster back end's best guess. Triton's evaluator also takes CUDA files, so one serves both."""
    spec, found = read_task(name, sizes), []
    if time.time() > deadline - 2 * SLOWEST_STEP:
        return None
    sources = {target.backend: Structures(Task(spec), target).seeds()[0].source for target in targets}
    with Evaluator(spec, EvalConfig(nsight=False), targets[0]) as evaluator, ThreadPoolExecutor() as pool:
        with evaluator.between_timings():
            builds = list(pool.map(evaluator.build, sources.values()))
        evaluator.wait_for_baselines()
        for (backend, source), built in zip(sources.items(), builds, strict=True):
            if not found or time.time() < deadline - SLOWEST_STEP:
                found.append((evaluator.measure(Job(source, "search"), built), backend))
                print(f"{name}, {backend}: {described(found[-1][0])}", flush=True)
    return max(found, key=lambda each: each[0].fitness)


def described(evaluation: Evaluation) -> str:
    if not evaluation.timings:
        return f"{evaluation.status}. {evaluation.reason}"
    timing = evaluation.timings[0]
    ratios = ", ".join(f"{ratio.median:.2f}x {name}" for name, ratio in timing.speedup.items())
    return f"{timing.seconds['kernel'] * 1e6:.1f} us, {ratios}, {timing.bound_share:.0%} of the bound"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="tasks that would not end by then are skipped")
    deadline = float(os.environ.get("KERNELQD_BEGAN", time.time())) + 60 * parser.parse_args().minutes
    if not visible_gpus():
        print("PyTorch sees no GPU, so nothing was measured.")
        return 1
    backends = ["triton"] if visible_gpus()[0].arch.is_amd else ["triton", "cuda"]
    targets = [choose_targets(backend, gpus=[0])[0] for backend in backends]
    results = {name: measure(name, sizes, targets, deadline) for name, sizes in SIZES.items()}
    print(f"\n{visible_gpus()[0].name}, float32\n\n| Task | Back end | Result |\n|---|---|---|")
    for name, result in results.items():
        print(
            f"| {name} | {result[1]} | {described(result[0])} |" if result else f"| {name} | | skipped: out of time |"
        )
    done = [result[0] for result in results.values() if result]
    if ratios := [ratio.median for each in done if (ratio := each.ratio("compile"))]:
        print(f"\nGeometric mean over torch.compile, on {len(ratios)} tasks: {geometric_mean(ratios):.2f}x")
    return any(each.status != "ok" for each in done)


if __name__ == "__main__":
    sys.exit(main())
