"""Synthesis's best seeds on one GPU, untuned: what evaluating one costs, and how near it comes to the roofline.

Targets on an H100: a candidate fully checked and timed in 5 s at 4096 x 4096; 85% of the measured bandwidth on the
memory-bound tasks; and 1.2x over torch.compile as a geometric mean. It needs none of the search's libraries.
"""

import argparse
import os
import sys
import time
from dataclasses import dataclass
from statistics import geometric_mean

from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Evaluation, Job
from kernelqd.evaluators.backends import choose_targets
from kernelqd.evaluators.backends.gpu.discovery import visible_gpus
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.protocol.target import Target
from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import TaskSpec, read_task
from kernelqd.tasks.task import Task

# The sizes that --size sets. At 4096, each task moves more than an H100's L2 holds.
MEMORY_BOUND = {
    "softmax": ("rows", "cols"),
    "add_rmsnorm": ("rows", "cols"),
    "swiglu": ("rows", "cols"),
    "cross_entropy": ("rows", "classes"),
}
TASKS = MEMORY_BOUND | {"linear_silu": ("rows", "in_features", "out_features")}
TARGET_SECONDS, TARGET_SHARE = 5, 0.85
SLOWEST_STEP = 45  # Seconds that are kept in hand for one evaluation.


@dataclass(frozen=True)
class Result:
    task: str
    backend: str
    evaluation: Evaluation
    build_seconds: float
    seconds: float  # To check and time it.

    @property
    def share(self) -> float:
        return self.evaluation.timings[0].bound_share if self.evaluation.timings else 0.0

    def __str__(self) -> str:
        row = f"| {self.task} | {self.backend} | {self.build_seconds:.1f} s | {self.seconds:.1f} s |"
        if not self.evaluation.timings:
            return f"{row} | | {self.evaluation.status}. {' '.join(self.evaluation.reason.split())} |"
        timing, peak = self.evaluation.timings[0], "bandwidth" if self.task in MEMORY_BOUND else "bound"
        ratios = ", ".join(f"{ratio.median:.2f}x {name}" for name, ratio in self.evaluation.ratios.items())
        return f"{row} {timing.seconds['kernel'] * 1e6:.1f} us | {self.share:.0%} of the {peak} | {ratios} |"


def measure(spec: TaskSpec, config: EvalConfig, targets: list[Target], deadline: float) -> list[Result]:
    """Each back end's best guess. Triton's evaluator also takes CUDA files, so one serves both."""
    results = []
    with Evaluator(spec, config, targets[0]) as evaluator:
        evaluator.rooflines()  # A run measures the peaks and waits for torch.compile once, not for each candidate.
        evaluator.wait_for_baselines()
        for target in targets:
            if results and time.time() > deadline - SLOWEST_STEP:
                break
            job, began = Job(Structures(Task(spec), target).seeds()[0].source, "search"), time.perf_counter()
            built, build_ended = evaluator.builder.build(job.source, for_trials=True), time.perf_counter()
            evaluation = built if isinstance(built, Evaluation) else evaluator.measure(job, built)
            seconds = build_ended - began, time.perf_counter() - build_ended
            results.append(Result(spec.name, target.backend, evaluation, *seconds))
            print(results[-1], flush=True)
    return results


def summarise(results: list[Result]) -> None:
    """Speeds are those of each task's faster back end."""
    if not (timed := [result for result in results if result.evaluation.timings]):
        return
    seconds = [result.seconds for result in timed]
    print(f"\nChecked and timed in {min(seconds):.1f} to {max(seconds):.1f} s; the target is {TARGET_SECONDS} s.")
    best = {result.task: result for result in sorted(timed, key=lambda result: result.evaluation.fitness)}
    if shares := [result.share for task, result in best.items() if task in MEMORY_BOUND]:
        reached = f"{sum(share >= TARGET_SHARE for share in shares)} of {len(shares)} memory-bound tasks"
        print(f"{reached} reach {TARGET_SHARE:.0%} of the measured bandwidth: {min(shares):.0%} to {max(shares):.0%}.")
    if ratios := [ratio.median for result in best.values() if (ratio := result.evaluation.ratio("compile"))]:
        print(f"Geometric mean over torch.compile, on {len(ratios)} tasks: {geometric_mean(ratios):.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=TASKS)
    parser.add_argument("--size", type=int, default=4096, help="of every dimension")
    parser.add_argument("--baselines", nargs="+", default=["eager", "compile"])
    parser.add_argument("--minutes", type=float, default=20, help="tasks that would not end by then are skipped")
    args = parser.parse_args()
    deadline = float(os.environ.get("KERNELQD_BEGAN", time.time())) + 60 * args.minutes
    if not (gpus := visible_gpus()):
        print("PyTorch sees no GPU, so nothing was measured.")
        return 1
    backends = ["triton"] if gpus[0].arch.is_amd else ["triton", "cuda"]
    targets, results = [choose_targets(backend, gpus=[0])[0] for backend in backends], []
    print(f"{gpus[0].name}, float32, {args.size} x {args.size}\n")
    print(f"| Task | Back end | Built in | Checked and timed in | A call | Share | Speed-up |\n|{'---|' * 7}")
    for name in args.tasks:
        if time.time() > deadline - 2 * SLOWEST_STEP:
            print(f"| {name} | | | | | | skipped: out of time |")
            continue
        spec = read_task(name, dict.fromkeys(TASKS[name], args.size))
        results += measure(spec, EvalConfig(args.baselines, nsight=False), targets, deadline)
    summarise(results)
    return any(result.evaluation.status != "ok" for result in results)


if __name__ == "__main__":
    sys.exit(main())
