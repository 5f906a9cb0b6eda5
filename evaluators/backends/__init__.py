"""What a kernel language must provide. Back ends are found through the entry points of `kernelqd.backends`."""

import ast
import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from ...conf import UsageError, nearest
from ...tasks.source import imported_modules
from ..devices import Device
from ..results import Kind
from .target import Target, gpu_targets, visible_gpus

Unit = Any  # One thing to compile, as JSON. Only its back end looks inside.
Facts = Mapping[str, Any]  # What a back end read from one compiled function and its launch, as JSON.
# What a candidate's process is for. In a rehearsal its kernels are built but not run. It is interpreted only where
# there is no device to run it on.
Role = Literal["run", "rehearse", "interpret"]


class Unchecked(Exception):
    """In a candidate's process: the call cannot go on without a device, through no fault of the kernel."""


@dataclass(frozen=True)
class Launch:
    unit: int | None  # Its position in `Presence.units`, if it was built from one.
    name: str
    seconds: float = 0.0
    facts: Facts = field(default_factory=dict)  # Beyond those of its build.


@dataclass
class Presence:
    """A back end's link to the evaluator from inside a candidate's process."""

    role: Role
    request_build: Callable[[Unit], str]  # Gives the path of the binary.
    workshop: Path  # It may write here, and so may the same candidate's other processes.
    device: Device
    units: list[Unit] = field(default_factory=list)  # All that the file has declared.
    launches: list[Launch] | None = None  # While this is a list, each launch is added to it.

    def declare(self, unit: Unit) -> int:
        if unit not in self.units:
            self.units.append(unit)
        return self.units.index(unit)


class Backend(Protocol):
    kind: ClassVar[Kind]
    spawns: ClassVar[bool]  # Whether a candidate's own process must be able to start compilers.

    def __init__(self, target: Target) -> None: ...

    def toolchain(self) -> str:
        """The compiler and its version. Raises UsageError, saying what to install, if it cannot build here."""
        ...

    def hardware(self) -> str:
        """What kernels run on. Times from different hardware are never compared."""
        ...

    def details(self) -> str:
        """What else a kernel's author should know about the hardware."""
        ...

    def guidance(self) -> str:
        """How to write a kernel file for this back end, for an LLM."""
        ...

    def readable(self) -> list[Path]:
        """What builds and candidates must be able to read, beyond the system's folders."""
        ...

    def artefact(self, unit: Unit) -> Path:
        """Where the cache keeps a unit's binary. Raises ValueError if `unit` is malformed."""
        ...

    def build(self, unit: Unit, scratch: Path) -> dict[str, Any]:
        """In a sandbox: compile into `scratch`. Gives {"binary": its file name, "functions": facts by name}."""
        ...

    def device(self, role: Role) -> Device:
        """How a child's tensors get to where kernels run, and how it waits for them. It must start nothing yet."""
        ...

    def attach(self, presence: Presence) -> None:
        """In a candidate's process: have the runtime ask for its binaries, and report its launches."""
        ...

    def watching(self, presence: Presence) -> contextlib.AbstractContextManager[None]:
        """Around a call whose launches are wanted, for whatever would cost too much in a timed one."""
        ...

    def describe(self, launches: Sequence[tuple[str, Facts]]) -> tuple[int, int, list[str]]:
        """A call's memory and parallelism levels, and lines of feedback. Raises Refusal if one cannot launch."""
        ...


def backend_names() -> list[str]:
    return sorted(entry_points(group="kernelqd.backends").names)


@functools.cache
def load_backend(target: Target) -> Backend:
    return backend_class(target.backend)(target)


def choose_targets(
    backend: str | None = None, arch: str | None = None, gpus: list[int] | None = None, source: str = ""
) -> list[Target]:
    """One for each device to use. With no `backend`: that of the kernel file `source`, else the machine's best."""
    backend = backend or _written_for(source) or ("triton" if arch or (gpus != [] and visible_gpus()) else "cpp")
    if backend_class(backend).kind == "gpu":
        return gpu_targets(backend, arch, gpus)
    if arch or gpus:
        raise UsageError(f"{'arch' if arch else 'cluster.gpus'} has no effect with backend={backend}, on the CPU.")
    return [Target(backend)]


def _written_for(source: str) -> str | None:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        if any(name.partition(".")[0] == "triton" for name in imported_modules(ast.parse(source))):
            return "triton"
    return "cuda" if "__global__" in source else "cpp" if 'extern "C"' in source else None


@functools.cache
def backend_class(name: str) -> type[Backend]:
    if name not in (names := backend_names()):
        raise UsageError(f"There is no back end {name}. {nearest(name, names)}")
    return entry_points(group="kernelqd.backends")[name].load()
