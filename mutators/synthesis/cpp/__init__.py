"""Printing a Graph as a kernel file for the C++ back end."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import jinja2

from ....runtime.compiler import cpu_facts
from ....tasks.task import Task
from ..constructor import constructor
from ..fuse import fuse
from ..graph import Graph, NotLowered
from ..host import differs, print_host
from ..kernel import Kernel
from ..names import Names
from ..schedule import Schedule
from .pointwise import Pointwise, Product
from .reductions import Columns, Rows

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


def print_module(task: Task, graph: Graph, schedule: Schedule, params: Mapping[str, int] | None = None) -> str:
    """The kernel file. `params` replaces the first values of its parameters. Raises NotLowered."""
    steps = fuse(graph, schedule.staged, schedule.own_products)
    if not (kernels := [step for step in steps if isinstance(step, Kernel)]):
        raise NotLowered("none of the reference's operators is one that synthesis lowers")
    names = Names([])
    functions = {kernel: names(kernel, f"fused_{kernel.family}") for kernel in kernels}
    largest = max(kernels, key=lambda kernel: kernel.size(range(len(kernel.axes))))
    printed = [_function(kernel, name, schedule, kernel is largest) for kernel, name in functions.items()]
    host = print_host(task, graph, steps, functions)
    used = set(re.findall(r"\w+", "".join(printed))) | ({"TILE_VECTORS", "BLOCK_TILES"} if host.prepare else set())
    registers = 16 if cpu_facts()["machine"] == "x86_64" and "avx512f" not in cpu_facts().get("flags", "") else 32
    first = {name: value for name, (value, _) in _PARAMETERS.items()} | {"TILE_VECTORS": registers // 8}
    settings = " or ".join(differs(name, value) for name, value in graph.settings.items())
    imports, start = constructor(task, settings)
    text = _TEMPLATES.get_template("module.py.jinja").render(
        schedule=schedule,
        imports=sorted({*imports, "import torch"}, key=lambda line: ("__future__" not in line, line[0] == "f", line)),
        namespaces=[name for name in ("aten", "prims") if any(f" {name}." in line for line in host.forward)],
        params=json.dumps({name: (params or {}).get(name, first[name]) for name in first if name in used}),
        choices={name: values for name, (_, values) in _PARAMETERS.items() if name in used},
        functions=printed,
        registers=registers,
        has_strided=any(operand.is_strided for kernel in kernels for operand in kernel.loads),
        constructor=start,
        host=host,
    )
    return text.rstrip() + "\n"


def _function(kernel: Kernel, name: str, schedule: Schedule, is_main: bool) -> str:
    printer, template = _FAMILIES[kernel.family]
    context = printer(kernel, schedule, is_main).context()
    return _TEMPLATES.get_template(f"{template}.cpp.jinja").render(context, name=name, family=kernel.family).strip()
