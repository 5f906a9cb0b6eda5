"""Compiling units: each in a sandbox of its own, into a cache that candidates can only read."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...runtime.cache import is_cached, publish
from ...runtime.compiler import BuildError
from ...tasks.memory import machine_memory
from ..backends import load_backend
from ..backends.extension import is_extension
from ..isolation.client import WorkerClient
from ..isolation.process import Limits, Process
from ..isolation.worker_pool import WorkerPool
from ..protocol.errors import Refusal
from ..protocol.jobs import Binary, Unit
from ..protocol.messages import Compile, Disassemble
from ..protocol.profiles import Disassembly
from ..protocol.target import Target

BUILD_SECONDS, EXTENSION_SECONDS = 120, 600


class Compiler:
    """Safe to use from several threads."""

    def __init__(self, target: Target, pool: WorkerPool) -> None:
        self._target, self._pool, self._backend = target, pool, load_backend(target)
        self._cores = os.sched_getaffinity(0)
        self._readable = self._backend.readable()

    def compile(self, unit: Unit) -> Path:
        """The unit's binary, from the cache if it is there. Raises Refusal."""
        try:
            file = self._backend.cache_file(unit)
        except (ValueError, TypeError, BuildError) as error:
            raise Refusal("compile_error", str(error)) from None
        if _is_cached(file):
            return file
        limits = Limits(machine_memory(), EXTENSION_SECONDS if is_extension(unit) else BUILD_SECONDS)
        with Process(self._pool, limits) as process:
            try:
                request = Compile(self._target, unit, self._readable, self._cores)
                compiled = WorkerClient(process, self.compile).request(request)
            except Refusal as refusal:
                if refusal.status == "compile_error":
                    raise
                raise type(refusal)("compile_error", f"The build did not finish. {refusal}") from None
            code = (process.scratch / compiled.file).read_bytes()
        self.install(Binary(unit, code, json.dumps(compiled.functions).encode()))
        return file

    def binary(self, unit: Unit) -> Binary:
        return Binary(unit, (file := self.compile(unit)).read_bytes(), _facts_file(file).read_bytes())

    def disassemble(self, unit: Unit, code: bytes, addresses: Sequence[int] = ()) -> Disassembly:
        """With a back end that is a Disassembler. Raises Refusal."""
        with Process(self._pool, Limits(machine_memory(), BUILD_SECONDS)) as process:
            request = Disassemble(self._target, unit, code, list(addresses), self._readable, self._cores)
            return WorkerClient(process, self.compile).request(request)

    def install(self, binary: Binary) -> None:
        if not _is_cached(file := self._backend.cache_file(binary.unit)):
            publish(binary.code, file)
            publish(binary.facts, _facts_file(file))

    def facts(self, unit: Unit) -> dict[str, Any]:
        """What the back end read from each function of the unit's binary."""
        return json.loads(_facts_file(self.compile(unit)).read_text())


def _is_cached(binary: Path) -> bool:
    return is_cached(binary) and is_cached(_facts_file(binary))


def _facts_file(binary: Path) -> Path:
    return binary.with_suffix(".facts-1.json")  # The number changes with the meaning of the facts.
