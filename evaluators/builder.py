"""Builds: each in a sandbox of its own, published to a cache that candidates can only read."""

import json
import os
import re
from pathlib import Path
from typing import Any

from ..runtime.compiler import BuildError, publish
from .backends import Unit, load_backend
from .backends.extension import is_extension
from .backends.target import Target
from .isolation.nursery import Nursery
from .isolation.process import Limits, Process
from .results import Killed, Refusal

BUILD_SECONDS, EXTENSION_SECONDS = 120, 600
MAX_UNITS = 32
_KILLED = re.compile(r"(Killed|Terminated) signal|ended with status -(9|15)\b")  # A compiler was.


class Builder:
    """Safe to use from several threads."""

    def __init__(self, target: Target, nursery: Nursery, memory: int) -> None:
        self._target, self._nursery = target, nursery
        self._memory = memory
        self._backend = load_backend(target)
        self._cores = os.sched_getaffinity(0)
        self.readable = self._backend.readable()

    def build(self, unit: Unit) -> Path:
        """The unit's binary, from the cache if it is there. Raises Refusal."""
        try:
            binary = self._backend.artefact(unit)
        except (ValueError, TypeError, BuildError) as error:
            raise Refusal("compile_error", str(error)) from None
        if binary.exists() and _facts_file(binary).exists():
            return binary
        limits = Limits(self._memory, EXTENSION_SECONDS if is_extension(unit) else BUILD_SECONDS)
        with Process(self._nursery, limits) as process:
            process.send(("build", (self._target, unit, self.readable, self._cores)))
            try:
                answer, _ = process.receive()
            except Refusal as refusal:
                raise type(refusal)("compile_error", f"The build did not finish. {refusal}") from None
            if error := answer.get("error"):
                raise (Killed if _KILLED.search(error) else Refusal)(
                    "compile_error", error.removeprefix("BuildError: ")
                )
            result = answer["result"]
            self.unpack(
                unit, (process.scratch / result["binary"]).read_bytes(), json.dumps(result["functions"]).encode()
            )
        return binary

    def pack(self, unit: Unit) -> tuple[bytes, bytes]:
        return (binary := self.build(unit)).read_bytes(), _facts_file(binary).read_bytes()

    def unpack(self, unit: Unit, binary: bytes, facts: bytes) -> None:
        if not (file := self._backend.artefact(unit)).exists() or not _facts_file(file).exists():
            publish(binary, file)
            publish(facts, _facts_file(file))

    def facts(self, unit: Unit) -> dict[str, Any]:
        """What the back end read from each function of the unit's binary."""
        return json.loads(_facts_file(self.build(unit)).read_text())


def _facts_file(binary: Path) -> Path:
    return binary.with_suffix(".facts-1.json")  # The number changes with the meaning of the facts.
