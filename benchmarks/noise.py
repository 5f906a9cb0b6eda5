"""How far from 1.0x does `check` put a copy of the reference? Target: 0.95 to 1.05 in 19 checks of 20."""

import argparse

from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Job
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.tasks import read_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", nargs="?", default="add_rmsnorm")
    parser.add_argument("--checks", type=int, default=20)
    args = parser.parse_args()
    spec, ratios = read_task(args.task), []
    for _ in range(args.checks):
        with Evaluator(spec, EvalConfig(baselines=["eager"])) as evaluator:  # Anew, as each `check` is.
            evaluation = evaluator.evaluate(Job(spec.as_kernel, "confirm"))
        if not (ratio := evaluation.ratio("eager")):
            raise SystemExit(f"The copy was refused: {evaluation.reason}")
        ratios.append(ratio)
        microseconds = evaluation.timings[0].seconds["eager"] * 1e6
        print(f"{ratio.median:.3f} ({ratio.low:.3f} to {ratio.high:.3f}), eager {microseconds:.1f} us", flush=True)
    medians = [ratio.median for ratio in ratios]
    print(f"{sum(0.95 <= median <= 1.05 for median in medians)} of {len(medians)} within 0.95 to 1.05", end="; ")
    print(f"range {min(medians):.3f} to {max(medians):.3f}", end="; ")
    print(f"{sum(ratio.low <= 1 <= ratio.high for ratio in ratios)} intervals hold 1.0")


if __name__ == "__main__":
    main()
