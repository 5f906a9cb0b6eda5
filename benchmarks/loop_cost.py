"""What the driver costs for each candidate as a run grows, and what it costs to resume and inspect that run.

Devices and the model are simulated and answer at once. All else is `kernelqd search`, with its store on the disk.
"""

import argparse
import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import simulated
from kernelqd.cli.main import run
from kernelqd.cli.progress import Progress
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.tasks import read_task
from simulated import TASK, Devices, simulated_model

WINDOW = 200


def command(*words: object, with_llm: bool) -> list[float]:
    """When each candidate was done, on a clock that stands still during the simulation's own work."""
    moments, show = [], Progress.evaluated

    def evaluated(*arguments: object) -> None:
        show(*arguments)
        moments.append(time.perf_counter() - Devices.own_seconds)

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch("kernelqd.search.run.open_cluster", Devices))
        stack.enter_context(mock.patch.object(Progress, "evaluated", evaluated))
        stack.enter_context(contextlib.redirect_stdout(stack.enter_context(Path(os.devnull).open("w"))))
        stack.enter_context(simulated_model(0) if with_llm else contextlib.nullcontext())
        assert run(list(map(str, words))) == 0
    return moments


def seconds_until(line: str, *words: object) -> float:
    """From starting a command until it prints that line, or ends."""
    began = time.perf_counter()
    with subprocess.Popen([Path(sys.executable).with_name("kernelqd"), *words], stdout=subprocess.PIPE) as process:
        assert f"{line}\n".encode() in process.stdout if line else process.wait() == 0
        seconds = time.perf_counter() - began
        process.terminate()
        process.communicate()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--candidates", type=int, default=20_000)
    parser.add_argument("--llm", action="store_true", help="with a simulated model")
    args = parser.parse_args()
    with Evaluator(read_task(TASK)) as evaluator:  # So that the real evaluator can take the run over.
        simulated.HARDWARE = evaluator.hardware
        evaluator.rooflines()
    with tempfile.TemporaryDirectory(dir=".") as folder:
        options = [f"task={TASK}", f"run_dir={folder}", f"budget.evaluations={args.candidates}", "memory.enabled=false"]
        if args.llm:
            options += ["llm.model=simulated", "budget.calls=1000000"]
        moments = command("search", *options, with_llm=args.llm)
        for end in sorted({min(count, len(moments)) for count in (20 + WINDOW, 2_000, 10_000, len(moments))}):
            cost = (moments[end - 1] - moments[end - 1 - WINDOW]) / WINDOW
            print(f"the {WINDOW} candidates before {end:>6,}: {1e3 * cost:.2f} ms each")
        print(f"all {len(moments):,}: {1e3 * (moments[-1] - moments[0]) / len(moments):.2f} ms each")
        print(f"the driver's peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")
        print(f"the store: {Path(folder, 'store.sqlite').stat().st_size / 1e6:.0f} MB")
        print(f"inspect: {seconds_until('', 'inspect', folder):.2f} s")
        more = f"budget.evaluations={args.candidates + 1}"
        resumed = seconds_until("Searching", "resume", folder, more, "llm.model=null")
        fresh = seconds_until("Searching", "search", f"task={TASK}", f"run_dir={folder}/new", "memory.enabled=false")
        print(f"resume, on the real evaluator, until it searches: {resumed:.1f} s; a new run: {fresh:.1f} s")


if __name__ == "__main__":
    main()
