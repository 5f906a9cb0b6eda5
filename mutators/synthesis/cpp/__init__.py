"""Printing a Graph as a kernel file for the C++ back end."""

import itertools
import json
import re
from typing import Any

from ..graph import Graph
from ..kernel import Kernel
from ..launch import Launch
from ..lower import Reading
from ..outline import Outline
from ..printing import render
from ..values import Value, values_in
from .chain import Chain, Printer
from .contractions import Attention, Product
from .rows import Rows
from .schedule import CppSchedule
from .strips import Pointwise, columns
from .threaded import Function, Setting

_FAMILIES: dict[str, Printer] = {
    "pointwise": Pointwise,
    "columns": columns,
    "rows": Rows,
    "product": Product,
    "attention": Attention,
}
# Each parameter's first value, and those that the tuner may try.
_PARAMETERS = {
    "UNROLL": (4, [1, 2, 3, 4, 5]),
    "CHUNK": (8192, [1024, 4096, 8192, 32768]),
    "GRAIN": (16, [1, 4, 16, 64]),
    "AHEAD": (512, [128, 256, 512, 1024, 2048]),
    "STRIP": (256, [64, 128, 256, 512, 1024]),
    "BLOCK_KB": (128, [16, 64, 128, 512]),
    "TILE_ROWS": (6, [4, 5, 6, 8, 12]),
    "TILE_VECTORS": (4, [1, 2, 3, 4]),
    "DEEP": (256, [128, 256, 384, 512]),
    "BLOCK_ROWS": (384, [48, 96, 192, 384, 768]),
    "BLOCK_COLS": (1024, [128, 256, 512, 1024]),
    "QUERY_VECTORS": (2, [1, 2, 3, 4]),
    "BLOCK_QUERIES": (96, [48, 96, 192]),
    "BLOCK_KEYS": (96, [24, 48, 96, 192]),
}


def print_module(reading: Reading, schedule: CppSchedule, registers: int = 16) -> str:
    """The kernel file, for a CPU with `registers` vector registers. Raises NotLowered."""
    graph = reading.graph(schedule.left_out)
    outline = Outline(reading.task, graph, schedule)
    texts, steps = _print_steps(outline, graph, schedule)
    used = set(re.findall(r"\w+", "".join(texts)))
    used |= {"TILE_ROWS", "TILE_VECTORS", "DEEP"} if "Tiling" in used else set()
    first = {name: value for name, (value, _) in _PARAMETERS.items()} | _first_values(outline, registers)
    context = {
        "schedule": schedule,
        "params": json.dumps({name: first[name] for name in first if name in used}),
        "choices": {name: values for name, (_, values) in _PARAMETERS.items() if name in used},
        "functions": texts,
        "used": used,
        "registers": registers,
    }
    return render("cpp/module.py", outline.context(steps) | context) + "\n"


def _print_steps(outline: Outline, graph: Graph, schedule: CppSchedule) -> tuple[list[str], list[Value | Launch]]:
    """The C++ functions, and what the Python does. Kernels that follow one another become a chain, unless staged."""
    texts, steps, done = [], list[Value | Launch](), 0
    for is_chained, together in itertools.groupby(
        outline.steps, lambda step: isinstance(step, Kernel) and not schedule.staged
    ):
        run: list[Any] = list(together)
        done += len(run)
        if is_chained and len(run) > 1:
            wanted = {*graph.outputs, *(value for step in outline.steps[done:] for value in _reads(step))}
            chain = Chain(run, wanted, graph, Setting(schedule, graph.sizes, "stage", is_main=False))
            functions, launch = chain.print(outline.names.fresh("chain"), _printer, outline.functions, outline.main)
            texts += functions
            steps.append(launch)
            continue
        for step in run:
            if isinstance(step, Kernel):
                function = _printer(step, Setting(schedule, graph.sizes, "entry", step is outline.main))
                texts.append(function.text(name := outline.functions[step]))
                step = Launch(name, [each for _, each in function.parameters()], function.results, function.may_fail)
            steps.append(step)
    return texts, steps


def _printer(kernel: Kernel, setting: Setting) -> Function:
    return _FAMILIES[kernel.family](kernel, setting)


def _reads(step: Kernel | Value) -> list[Value]:
    if isinstance(step, Kernel):
        return [operand.value for operand in step.loads]
    return list(values_in([step.call.args, step.call.kwargs])) if step.call else []


def _first_values(outline: Outline, registers: int) -> dict[str, int]:
    """Tiles as wide as the registers allow, unless the task's own sizes would leave them mostly empty."""
    lanes, main = registers // 2, outline.main
    cols, rows = (main.size([axis]) for axis in (main.last, max(0, main.last - 3)))
    vectors = max(1, min(registers // 8, -(-cols // lanes))) if main.family == "product" else registers // 8
    return {"TILE_VECTORS": vectors, "QUERY_VECTORS": max(1, min(registers // 8, -(-rows // lanes)))}
