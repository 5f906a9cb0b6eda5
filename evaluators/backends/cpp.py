"""The C++ back end: kernels for the CPU that kernelqd runs on."""

import contextlib
import os
import re
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...conf import UsageError
from ...runtime import compiler, library
from . import Launch, Unit
from .machine_code import Traits, read_traits

BUILD_MEMORY = 4 << 30
BUILD_SECONDS = 120


class Cpp:
    def toolchain(self) -> str:
        try:
            command = compiler.find_compiler()
        except compiler.BuildError as error:
            raise UsageError(str(error)) from None
        version = subprocess.run([*command, "--version"], capture_output=True, text=True).stdout
        trial = [*command, *compiler.flags(), "-fsyntax-only", "-xc++", "-"]
        done = subprocess.run(trial, input="#include <omp.h>\n", capture_output=True, text=True)
        if done.returncode:
            said = done.stderr.strip()[:300]
            raise UsageError(f"{command[0]} cannot compile C++ with OpenMP: {said}\n{compiler.INSTALL_HINT}")
        if not shutil.which("objdump"):
            raise UsageError("objdump, which reads compiled kernels, was not found. Install binutils.")
        return version.partition("\n")[0]

    def hardware(self) -> str:
        facts = compiler.cpu_facts()
        names = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
        vectors = next((name for flag, name in names.items() if flag in _flags()), "128-bit vectors")
        return f"{facts.get('model name', facts['machine'])}, {vectors}"

    def details(self) -> str:
        caches = []
        for cache in sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*")):
            with contextlib.suppress(OSError):
                level, kind, size = ((cache / name).read_text().strip() for name in ("level", "type", "size"))
                caches += [f"L{level} {size}"] if kind != "Instruction" else []
        extensions = " ".join(flag for flag in _flags() if re.match(r"avx|amx|fma|f16c|asimd|sve|bf16|i8mm", flag))
        return f"Caches: {', '.join(caches) or 'unknown'}. Extensions: {extensions}. Compiler: {self.toolchain()}."

    def guidance(self) -> str:
        return Path(__file__).with_name("cpp.md").read_text(encoding="utf-8")

    def readable(self) -> list[Path]:
        programs = [Path(compiler.find_compiler()[0]), Path(shutil.which("objdump") or "objdump")]
        prefixes = {each.parent.parent for program in programs for each in (program, program.resolve())}
        toolchain = [
            folder
            for prefix in prefixes
            for pattern in ("bin", "include", "lib*", "*-linux-gnu")
            for folder in prefix.glob(pattern)
        ]
        return [compiler.INCLUDE.parent, compiler.cache_folder(), *programs, *toolchain]

    def artefact(self, unit: Unit) -> Path:
        return compiler.cached(_parsed(unit))

    def build(self, unit: Unit, scratch: Path) -> dict[str, Any]:
        resource.setrlimit(resource.RLIMIT_CPU, (BUILD_SECONDS, BUILD_SECONDS))
        in_use = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
        resource.setrlimit(resource.RLIMIT_AS, (in_use + BUILD_MEMORY, in_use + BUILD_MEMORY))
        binary = compiler.compile_in(scratch, _parsed(unit))
        command = ["objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", binary]
        listing = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout
        return {"binary": binary.name, "functions": {name: asdict(each) for name, each in read_traits(listing).items()}}

    def attach(self, request_build: Callable[[Unit], str]) -> "CppLaunches":
        return CppLaunches(request_build)

    def levels(self, functions: Sequence[Mapping[str, Any]]) -> tuple[int, int]:
        traits = [Traits(**facts) for facts in functions]
        return max((each.memory for each in traits), default=0), max((each.parallelism for each in traits), default=0)


class CppLaunches:
    """Puts its own Library in the runtime's place. Launches stay direct calls, so timing them costs nothing."""

    def __init__(self, request_build: Callable[[Unit], str]) -> None:
        self.units: list[Unit] = []
        self._functions: dict[Any, tuple[int, str]] = {}
        units, functions = self.units, self._functions

        class Library(library.Library):
            def __init__(self, unit: compiler.Unit) -> None:
                super().__init__(unit)
                self._json = [unit.source, unit.defines]
                if self._json not in units:
                    units.append(self._json)

            def _binary(self) -> Path:
                return Path(request_build(self._json))

            def _bind(self, name: str) -> Callable[..., Any]:
                function = super()._bind(name)
                functions[function] = units.index(self._json), name
                return function

        library.Library = Library

    @contextlib.contextmanager
    def recorded(self) -> Generator[list[Launch]]:
        launches: list[Launch] = []
        started = 0.0

        def observe(frame: Any, event: str, function: Any) -> None:
            nonlocal started
            if event == "c_call":
                started = time.perf_counter()
            elif event == "c_return" and function in self._functions:
                launches.append(Launch(*self._functions[function], time.perf_counter() - started))

        sys.setprofile(observe)
        try:
            yield launches
        finally:
            sys.setprofile(None)


def _flags() -> list[str]:
    facts = compiler.cpu_facts()
    return facts.get("flags", facts.get("Features", "")).split()


def _parsed(unit: Unit) -> compiler.Unit:
    match unit:
        case [str(source), [*defines]] if all(len(pair) == 2 for pair in defines):
            for name, _ in defines:
                if not re.fullmatch(r"[A-Za-z_]\w*", str(name)):
                    raise ValueError(f"{name!r} is not a name for a macro")
            return compiler.Unit(source, tuple((name, str(value)) for name, value in defines))
    raise ValueError("cpp() takes C++ source as a string, and a dict of macros")
