"""Printing a Graph as a kernel file for the C++ back end."""

import json
import re
from pathlib import Path

import jinja2

from ....tasks.task import Task
from ..graph import Graph
from ..kernel import Kernel
from ..outline import Outline
from .pointwise import Pointwise, Product
from .reductions import Columns, Rows
from .schedule import CppSchedule

_FAMILIES = {
    "pointwise": (Pointwise, "strips"),
    "columns": (Columns, "strips"),
    "rows": (Rows, "rows"),
    "product": (Product, "product"),
}
# Each parameter's first value, and those that the tuner may try.
_PARAMETERS = {
    "UNROLL": (4, [1, 2, 3, 4, 5]),
    "CHUNK": (8192, [1024, 4096, 8192, 32768]),
    "GRAIN": (16, [1, 4, 16, 64]),
    "AHEAD": (512, [128, 256, 512, 1024, 2048]),
    "STRIP": (256, [64, 128, 256, 512, 1024]),
    "TILE_ROWS": (6, [1, 2, 4, 5, 6, 8, 12]),
    "TILE_VECTORS": (4, [1, 2, 3, 4, 5]),
    "BLOCK_TILES": (16, [2, 4, 8, 16, 32, 128]),
}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), undefined=jinja2.StrictUndefined, trim_blocks=True
)


def print_module(task: Task, graph: Graph, schedule: CppSchedule, registers: int = 16) -> str:
    """The kernel file. The CPU has `registers` vector registers. Raises NotLowered."""
    outline = Outline(task, graph, schedule, for_gpu=False)
    printed = [_function(kernel, name, schedule, kernel is outline.main) for kernel, name in outline.functions.items()]
    packs = bool(outline.host.prepare)
    used = set(re.findall(r"\w+", "".join(printed))) | ({"TILE_VECTORS", "BLOCK_TILES"} if packs else set())
    first = {name: value for name, (value, _) in _PARAMETERS.items()} | {"TILE_VECTORS": registers // 8}
    text = _TEMPLATES.get_template("module.py.jinja").render(
        outline.context(),
        schedule=schedule,
        params=json.dumps({name: first[name] for name in first if name in used}),
        choices={name: values for name, (_, values) in _PARAMETERS.items() if name in used},
        functions=printed,
        registers=registers,
    )
    return text.rstrip() + "\n"


def _function(kernel: Kernel, name: str, schedule: CppSchedule, is_main: bool) -> str:
    printer, template = _FAMILIES[kernel.family]
    context = printer(kernel, schedule, is_main).context()
    return _TEMPLATES.get_template(f"{template}.cpp.jinja").render(context, name=name, family=kernel.family).strip()
