"""Record the tables that the ablation replays: build, check and time every kernel. It goes on where it stopped.

Delete a task's table to record it anew.
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Job, cell_name
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.protocol.jobs import Built
from kernelqd.mutators.params import read_params, with_params
from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks.task import Task
from table import FOLDER, TASKS, Row, read_rows, settings, sources, spelled, task_spec, write_rows

CONTENDER, FIGURES = 0.85, 5  # A kernel this near the best may be a search's choice, so it is evaluated this often.
HOPELESS = 0.4  # Of the best. If two settings of a structure are slower, they stand for its others.
WAVE = 8

Rows = dict[tuple[str, str], Row]


def kernels(task: Task, evaluator: Evaluator) -> dict[tuple[str, str], str]:
    found = {}
    for structure, source in sources(Structures(task)).items():
        allowed = list(evaluator.builder.search_space(source))
        for setting in filter(allowed.__contains__, settings(read_params(source))):
            found[structure, spelled(setting)] = with_params(source, setting)
    return found


def record(name: str) -> None:
    spec, rows = task_spec(name), read_rows(name)
    with Evaluator(spec, EvalConfig(["eager"])) as evaluator, ThreadPoolExecutor(2) as builders:
        machine = {"hardware": evaluator.hardware, "rooflines": list(map(asdict, evaluator.rooflines()))}
        every = sources(Structures(Task(spec))).values()
        machine["first"] = {name: value for source in every for name, value in read_params(source).items()}
        (FOLDER / f"{name}.json").write_text(json.dumps(machine, indent=2) + "\n")
        files = kernels(Task(spec), evaluator)
        missing = [key for key in files if key not in rows]
        random.Random(0).shuffle(missing)  # So that the machine's drift favours no structure.
        while wave := [key for key in missing if key not in rows and not is_hopeless(key[0], rows)][:WAVE]:
            for key, built in zip(wave, list(builders.map(evaluator.builder.build, map(files.get, wave))), strict=True):
                assert isinstance(built, Built), built.reason
                twin = next((row for row in rows.values() if row.program == built.program[:8]), None)
                rows[key] = replace(twin or measure(evaluator, files[key], built), structure=key[0], setting=key[1])
            write_rows(name, rows)
            print(f"{name}: {len(rows)} of {len(files)}", flush=True)
        while contenders := unsettled(rows):
            for key in contenders:
                again = measure(evaluator, files[key], evaluator.builder.build(files[key]))
                for twin in [other for other, row in rows.items() if row.program == rows[key].program]:
                    rows[twin] = replace(rows[twin], speedups=f"{rows[twin].speedups} {again.speedups}")
            write_rows(name, rows)
            print(f"{name}: {len(contenders)} contenders again", flush=True)


def is_hopeless(structure: str, rows: Rows) -> bool:
    speeds = [row.speedup for row in rows.values() if row.structure == structure]
    return len(speeds) >= 2 and max(speeds) < HOPELESS * max(row.speedup for row in rows.values())


def unsettled(rows: Rows) -> list[tuple[str, str]]:
    best = sorted(row.speedup for row in rows.values())[-3]
    near = {row.program: key for key, row in rows.items() if max(row.figures) >= CONTENDER * best}
    return [key for key in near.values() if len(rows[key].figures) < FIGURES]


def measure(evaluator: Evaluator, source: str, built: Built) -> Row:
    result = evaluator.measure(Job(source, "search"), built)
    assert result.cell, result.reason
    timing = result.timings[0]
    figures = f"{result.fitness:.3f}", round(timing.seconds["kernel"] * 1e6, 1), round(timing.bound_share, 3)
    return Row("", "", built.program[:8], cell_name(result.cell), *figures, timing.bottleneck)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), metavar="TASK")
    for task in parser.parse_args().tasks:
        record(task)
