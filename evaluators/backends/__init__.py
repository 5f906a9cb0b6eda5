"""What a kernel language must provide. Back ends are found through the entry points of `kernelqd.backends`."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Protocol

from ...conf import UsageError, nearest

Unit = Any  # One thing to compile, as JSON. Only its back end looks inside.


@dataclass(frozen=True)
class Launch:
    unit: int  # Its position in `Launches.units`.
    name: str
    seconds: float


class Launches(Protocol):
    """A back end's presence in a candidate's process."""

    units: list[Unit]

    def recorded(self) -> AbstractContextManager[list[Launch]]: ...


class Backend(Protocol):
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

    def attach(self, request_build: Callable[[Unit], str]) -> Launches:
        """In a candidate's process: have the runtime ask for its binaries, and report its launches."""
        ...

    def levels(self, functions: Sequence[Mapping[str, Any]]) -> tuple[int, int]:
        """The memory and parallelism levels of a call that launches functions with these facts."""
        ...


@functools.cache
def load_backend(name: str) -> Backend:
    known = entry_points(group="kernelqd.backends")
    if name not in known.names:
        raise UsageError(f"There is no back end {name}. {nearest(name, sorted(known.names))}")
    return known[name].load()()
