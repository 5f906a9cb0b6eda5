"""Kernel languages, found through the entry points of `kernelqd.backends`. `interface` says what one provides."""

import ast
import contextlib
import functools
from importlib.metadata import entry_points

from ...conf import UsageError, nearest
from ...tasks.source import imported_modules
from ..protocol.target import Target
from .gpu.discovery import gpu_targets, visible_gpus
from .interface import Backend


def backend_names() -> list[str]:
    return sorted(entry_points(group="kernelqd.backends").names)


@functools.cache
def backend_class(name: str) -> type[Backend]:
    if name not in (names := backend_names()):
        raise UsageError(f"There is no back end {name}. {nearest(name, names)}")
    return entry_points(group="kernelqd.backends")[name].load()


@functools.cache
def load_backend(target: Target) -> Backend:
    return backend_class(target.backend)(target)


def choose_targets(backend: str | None = None, arch: str | None = None, gpus: list[int] | None = None) -> list[Target]:
    """One for each device to use. It takes the options `backend`, `arch` and `cluster.gpus`, as the user gave them."""
    backend = backend or ("triton" if arch or (gpus != [] and visible_gpus()) else "cpp")
    if backend_class(backend).kind == "gpu":
        return gpu_targets(backend, arch, gpus)
    if arch or gpus:
        raise UsageError(f"{'arch' if arch else 'cluster.gpus'} has no effect with backend={backend}, on the CPU.")
    return [Target(backend)]


def backend_of(source: str) -> str | None:
    """The one that a kernel file is written for, if its text shows that."""
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if any(name.partition(".")[0] == "triton" for name in imported_modules(ast.parse(source))):
            return "triton"
    return "cuda" if "__global__" in source else "cpp" if 'extern "C"' in source else None
