"""The two GPU back ends. A file for either may also use `cuda()` and `load_inline`."""

import contextlib
import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from ....conf import UsageError
from ....runtime import compiler, nvrtc
from ...devices import Cuda, Device
from ...results import Kind, Refusal
from .. import Facts, Presence, Role, Unit, extension
from ..cpp import compiler_files, parsed
from ..target import Target
from . import launches
from .code import Code, read_ptx
from .disguise import Absent


class CudaBackend:
    kind: ClassVar[Kind] = "gpu"
    spawns: ClassVar[bool] = False
    _guidance = "cuda.md"

    def __init__(self, target: Target) -> None:
        assert target.arch
        self._arch, self._gpu = target.arch, target.gpu

    def toolchain(self) -> str:
        if self._arch.is_amd:
            raise UsageError(f"CUDA kernels cannot be built for {self._arch.name}. Use backend=triton.")
        try:
            return f"NVRTC {nvrtc.version()}"
        except compiler.BuildError as error:
            raise UsageError(str(error)) from None

    def hardware(self) -> str:
        return f"{self._gpu.name}, {self._arch.name}" if self._gpu else f"{self._arch.name}, with no device"

    def details(self) -> str:
        arch, gpu = self._arch, self._gpu
        sizes = (
            f"{gpu.processors} multiprocessors, {gpu.cache >> 20} MiB of L2, {gpu.memory >> 30} GiB. " if gpu else ""
        )
        limits = f"Warps have {arch.warp} threads, and a block up to {arch.shared >> 10} KiB of shared memory."
        return f"{sizes}{limits} Compiler: {self.toolchain()}."

    def guidance(self) -> str:
        return "\n".join(Path(__file__).with_name(name).read_text("utf-8") for name in (self._guidance, "gpu.md"))

    def readable(self) -> list[Path]:
        folders = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each.startswith("/")]
        with contextlib.suppress(compiler.BuildError):  # Triton alone needs neither.
            folders += compiler_files()
        with contextlib.suppress(compiler.BuildError):
            folders += nvrtc.include_folders()
        return [compiler.INCLUDE.parent, compiler.cache_folder(), *extension.readable(), *folders]

    def artefact(self, unit: Unit) -> Path:
        return extension.artefact(unit, self._arch) if extension.is_extension(unit) else self._parsed(unit).cached

    def build(self, unit: Unit, scratch: Path) -> dict[str, Any]:
        if extension.is_extension(unit):
            binary, reports = extension.build(unit, scratch, self._arch)
            kernels = [facts for report in reports for facts in read_ptx(*report).values()]
            every = {
                name: max((each[name] for each in kernels), default=0) for name in ("registers", "spilled", "shared")
            }
            features = sorted({feature for each in kernels for feature in each["features"]})
            return {"binary": binary.name, "functions": {extension.EVERY: every | {"features": features}}}
        compiled = nvrtc.compile_unit(self._parsed(unit))
        (scratch / "kernel.cuda").write_bytes(compiled.binary)
        return {"binary": "kernel.cuda", "functions": read_ptx(compiled.ptx, compiled.log)}

    def device(self, role: Role) -> Device:
        return Cuda(self._gpu.cache) if self._gpu and role == "run" else Absent(self._arch)

    def attach(self, presence: Presence) -> None:
        launches.attach_cuda(presence)
        extension.attach(presence)

    def watching(self, presence: Presence) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def describe(self, launches: Sequence[tuple[str, Facts]]) -> tuple[int, int, list[str]]:
        codes = [(name, Code(**facts)) for name, facts in launches]
        for name, code in codes:
            if fault := code.fault(self._arch):
                raise Refusal("compile_error", f"{name} cannot launch on {self._arch.name}: {fault}.")
        memory = max((code.memory for _, code in codes), default=0)
        parallelism = max((code.parallelism for _, code in codes), default=0)
        return memory, parallelism, [f"{name}: {code.report(self._arch)}" for name, code in codes]

    def _parsed(self, unit: Unit) -> nvrtc.Unit:
        given = parsed(unit.get("cuda") if isinstance(unit, dict) else None)
        return nvrtc.Unit(given.source, given.defines, self._arch.name)


class TritonBackend(CudaBackend):
    """Triton compiles a kernel when it is launched, from the file's own Python, so that happens in its process."""

    spawns: ClassVar[bool] = True
    _guidance = "triton.md"

    def toolchain(self) -> str:
        if not importlib.util.find_spec("triton"):
            raise UsageError("Triton is not installed. A GPU build of PyTorch brings it; else: pip install triton")
        import triton

        return f"Triton {triton.__version__}"

    def readable(self) -> list[Path]:
        spec: Any = importlib.util.find_spec("triton")
        return [*super().readable(), Path(spec.origin).parent, *Path(spec.origin).parents[1].glob("*triton*.dist-info")]

    def attach(self, presence: Presence) -> None:
        super().attach(presence)
        launches.attach_triton(presence, self._arch)

    def watching(self, presence: Presence) -> contextlib.AbstractContextManager[None]:
        return launches.watching_triton(presence)
