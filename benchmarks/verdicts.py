"""Is an honest kernel ever refused? Each right_* case is checked many times, on new secret inputs each time."""

import argparse
from pathlib import Path

from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Job
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.tasks import read_task

CASES = Path(__file__).parent.parent / "tests" / "cases"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[task.parent for task in CASES.glob("*/task.py")])
    parser.add_argument("--times", type=int, default=20)
    args = parser.parse_args()
    for folder in sorted(args.folders):
        accepted = dict.fromkeys(sorted(folder.glob("right_*.py")), 0)
        for _ in range(args.times):  # An evaluator draws its secret inputs once.
            with Evaluator(read_task(str(folder / "task.py")), EvalConfig(baselines=["eager"])) as evaluator:
                for file in accepted:
                    evaluation = evaluator.evaluate(Job(file.read_text(), "search"))
                    accepted[file] += evaluation.status == "ok"
                    if evaluation.reason:
                        print(f"  {file.stem} was refused. {evaluation.reason}")
        for file, count in accepted.items():
            print(f"{count} of {args.times}  {folder.name}/{file.stem}", flush=True)


if __name__ == "__main__":
    main()
