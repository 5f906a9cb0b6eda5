"""All of a kernel file but its kernels, in any language."""

from collections.abc import Iterable
from typing import Any

from ...tasks.task import Task
from .constructor import constructor
from .fuse import fuse
from .graph import Graph, NotLowered
from .host import differs, print_host
from .kernel import Kernel
from .names import Names
from .schedule import Schedule


class Outline:
    """`functions` names the kernels to print, of which `main` is the largest. Raises NotLowered."""

    def __init__(self, task: Task, graph: Graph, schedule: Schedule, for_gpu: bool) -> None:
        self._task, self._graph = task, graph
        steps = fuse(graph, schedule.staged, schedule.own_products)
        if not (kernels := [step for step in steps if isinstance(step, Kernel)]):
            raise NotLowered("none of the reference's operators is one that synthesis lowers")
        names = Names([])
        self.functions = {kernel: names(kernel, f"fused_{kernel.family}") for kernel in kernels}
        self.main = max(kernels, key=lambda kernel: kernel.size(range(len(kernel.axes))))
        self.host = print_host(task, graph, steps, self.functions, for_gpu)

    def context(self, libraries: Iterable[str] = ()) -> dict[str, Any]:
        """For a module's template. `libraries` are more imports."""
        settings = " or ".join(differs(name, value) for name, value in self._graph.settings.items())
        imports, start = constructor(self._task, settings)
        lines = {*imports, *libraries, "import torch"}
        return {
            "imports": sorted(lines, key=lambda line: ("__future__" not in line, line[0] == "f", line)),
            "namespaces": [
                name for name in ("aten", "prims") if any(f" {name}." in line for line in self.host.forward)
            ],
            "has_strided": any(operand.is_strided for kernel in self.functions for operand in kernel.loads),
            "constructor": start,
            "host": self.host,
        }
