"""Searches every problem of a suite with no LLM, one at a time, and reports each and the sum. Run it again to resume.

    python benchmarks/suite/run.py builtin --to runs/builtin
    python benchmarks/suite/run.py KernelBench/level1 KernelBench/level2 --to runs/kernelbench

A problem with a convolution is not searched: its first synthesised kernel is checked, at reduced sizes.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

import kernelqd.search.run  # noqa: F401 - each problem gets a fork of this process, and need not import these again
import torch._dynamo  # noqa: F401
from kernelqd.archive import Store
from kernelqd.cli.main import run
from kernelqd.conf import EvalConfig, UsageError
from kernelqd.evaluators import Job
from kernelqd.evaluators.backends.device import Device
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.isolation.worker_pool import CPU_TIMING_ENVIRONMENT
from kernelqd.evaluators.timing.workload import OperatorCounter
from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import builtin_tasks, read_task
from kernelqd.tasks.folders import tasks_in
from kernelqd.tasks.screen import require_room
from kernelqd.tasks.shapes import reduced
from kernelqd.tasks.task import Task
from report import KEPT, Result, print_report

SLOWEST_EAGER = 0.25  # Seconds.
CHECKED_BYTES = 4 << 20


def kind_of(task: Task) -> str:
    with contextlib.suppress(UsageError):
        meta = task.on("meta")
        model, inputs = meta.model(), meta.inputs()
        with OperatorCounter() as counter:
            meta.run(model, inputs)
        return counter.kind
    return "other"


def eager_seconds(task: Task) -> float:
    """Raises TaskError if the task is too large to evaluate here."""
    require_room(task, Device().memory_bytes, "this machine's memory")
    model, inputs, times = task.model(), task.inputs(), []
    while len(times) < 3 and min(times, default=0) < 4 * SLOWEST_EAGER:
        began = time.perf_counter()
        task.run(model, inputs)
        times.append(time.perf_counter() - began)
    return min(times)


def checked(task: Task, result: Result) -> Result:
    small = reduced(task, CHECKED_BYTES)
    structures = Structures(small)
    with Evaluator(small.spec, EvalConfig(["eager"], allow_constant_output=True)) as evaluator:
        evaluation = evaluator.evaluate(Job(structures.seeds()[0].source, "search", {(0, 0, 0): 1e9}))
    note = evaluation.reason or ("PyTorch's calls alone" if structures.obstacle else "")
    return replace(result, is_right=evaluation.status == "ok", note=note)


def searched(name: str, result: Result, folder: Path, overrides: list[str]) -> Result:
    begin = (
        ["resume", str(folder)]
        if (folder / "store.sqlite").exists()
        else ["search", f"task={name}", f"run_dir={folder}"]
    )
    status = run([*begin, "memory.enabled=false", *overrides])
    if not (folder / "store.sqlite").exists():
        return replace(
            result, is_skipped=True, note=folder.with_suffix(".log").read_text().rpartition("error: ")[2].strip()
        )
    with Store.open(folder) as store:
        best, evaluations = store.best(), store.count_evaluated()
        refused = sum(candidate.has_fault for candidate in store.candidates())
    if status or not best:
        return replace(result, note=f"the search ended with status {status}")
    timings = best.evaluation.timings
    return replace(
        result,
        is_right=True,
        speedup={name: value for name, value in best.evaluation.speedup.items() if value},
        eager_seconds=timings[0].seconds["eager"],
        bound_share=timings[0].bound_share,
        evaluations=evaluations,
        refused=refused,
        note=KEPT if best.candidate.mutator == "reference" else "",
    )


def work_on(name: str, file: Path, args: argparse.Namespace) -> None:
    """In a process of its own, so that a crash costs one problem."""
    log = os.open(file.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(log, stream)
    began, result = time.monotonic(), Result(file.stem)
    try:
        task = Task(read_task(name))
        result = replace(result, kind=kind_of(task))
        if args.only and (args.only == "checks") != (result.kind == "convolution"):
            return
        if result.kind == "convolution":
            result = checked(task, result)
        elif (seconds := eager_seconds(task)) > SLOWEST_EAGER:
            result = replace(result, is_skipped=True, note=f"its eager call takes {seconds:.2f} s")
        else:
            result = searched(name, result, file.with_suffix(""), [f"budget.evaluations={args.evaluations}"])
    except UsageError as error:
        result = replace(result, is_skipped=True, note=str(error))
    file.write_text(json.dumps(asdict(replace(result, seconds=time.monotonic() - began))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="+", help="`builtin`, folders of problem files, or patterns")
    parser.add_argument("--to", type=Path, required=True, help="where runs and results are kept")
    parser.add_argument("--evaluations", type=int, default=60)
    parser.add_argument("--minutes", type=float, default=15, help="after which a problem is given up")
    parser.add_argument(
        "--only", choices=["searches", "checks"], help="checks time nothing, so they can run beside other work"
    )
    args = parser.parse_args()
    if (
        not (pinned := {k: v for k, v in CPU_TIMING_ENVIRONMENT.items() if k.startswith("MALLOC")}).items()
        <= os.environ.items()
    ):
        os.execve(
            sys.executable, [sys.executable, *sys.argv], os.environ | pinned
        )  # Or page faults decide what is slow.
    args.to.mkdir(parents=True, exist_ok=True)
    names = [name for suite in args.suites for name in (builtin_tasks() if suite == "builtin" else tasks_in(suite))]
    files = {name: args.to / f"{'-'.join([*Path(name).parts[-2:-1], Path(name).stem])}.json" for name in names}
    for name, file in files.items():
        if not file.exists():
            (process := multiprocessing.get_context("fork").Process(target=work_on, args=(name, file, args))).start()
            process.join(60 * args.minutes)
            if process.exitcode != 0:
                process.kill()
                why = f"it took over {args.minutes:g} minutes" if process.exitcode is None else "it crashed"
                file.write_text(json.dumps(asdict(Result(file.stem, note=why))))
    print_report([Result(**json.loads(file.read_text())) for file in files.values() if file.exists()])


if __name__ == "__main__":
    main()
