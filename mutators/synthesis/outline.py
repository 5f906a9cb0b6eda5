"""All of a kernel file but its kernels, in any language."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...tasks.task import Task
from .constructor import constructor
from .fuse import fuse
from .graph import Graph
from .host import differs, print_host
from .kernel import Kernel
from .launch import Launch
from .names import Names
from .schedule import Schedule
from .values import NotLowered, Value


class Outline:
    """`functions` names the kernels to print, of which `main` is the largest. Raises NotLowered."""

    def __init__(self, task: Task, graph: Graph, schedule: Schedule) -> None:
        self._task, self._graph, self._for_gpu = task, graph, schedule.kind == "gpu"
        self.steps = fuse(graph, schedule.staged, self._for_gpu)
        if not (kernels := [step for step in self.steps if isinstance(step, Kernel)]):
            raise NotLowered("none of the reference's operators is one that synthesis lowers")
        self.names = Names([])
        self.functions = {kernel: self.names(kernel, f"fused_{kernel.family}") for kernel in kernels}
        self.main = max(kernels, key=Kernel.work)

    def context(self, steps: Sequence[Value | Launch], libraries: Iterable[str] = ()) -> dict[str, Any]:
        """For a module's template. `libraries` are more imports."""
        host = print_host(self._task, self._graph, steps, self._for_gpu)
        settings = " or ".join(differs(name, value) for name, value in self._graph.settings.items())
        imports, start = constructor(self._task, settings, self._graph.form.names)
        lines = {*imports, *libraries, "import torch", *(f"import {module}" for module in self._graph.form.imports)}
        code = host.prepare + host.forward
        return {
            "imports": sorted(lines, key=lambda line: ("__future__" not in line, line[0] == "f", line)),
            "namespaces": [name for name in ("aten", "prims") if any(f" {name}." in line for line in code)],
            "packs": any(" = pack(" in line for line in host.prepare),
            "checks": any(" = checked(" in line for line in host.prepare),
            "device": "cuda" if self._for_gpu else "cpu",
            "constants": [constant.text for constant in self._graph.constants],
            "constructor": start,
            "host": host,
        }
