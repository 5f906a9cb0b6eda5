"""A file for this back end may use `cuda()` and `load_inline`."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from ....conf import UsageError
from ....runtime import compiler, nvrtc
from ....runtime.cache import cache_folder
from ...protocol.errors import Refusal
from ...protocol.jobs import Unit
from ...protocol.messages import Compiled, Role
from ...protocol.profiles import Disassembly
from ...protocol.results import Kind
from ...protocol.target import Target
from .. import extension
from ..cpp.backend import compiler_files, parse_unit
from ..device import Device
from ..gpu import sass
from ..gpu.device import CudaDevice
from ..gpu.fake_device import FakeCudaDevice
from ..gpu.kernel_info import KernelInfo, read_ptx
from ..interface import Backend, Description, Facts, WorkerContext
from . import launches

_SHARED = Path(__file__).parents[1] / "gpu"


class CudaBackend(Backend):
    kind: ClassVar[Kind] = "gpu"
    is_jit: ClassVar[bool] = False
    _folder = Path(__file__).parent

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
        return "\n".join((folder / "guidance.md").read_text("utf-8") for folder in (self._folder, _SHARED))

    def readable(self) -> list[Path]:
        folders = [Path(path) for path in os.environ.get("LD_LIBRARY_PATH", "").split(":") if path.startswith("/")]
        with contextlib.suppress(compiler.BuildError):  # Triton alone needs neither.
            folders += compiler_files()
        with contextlib.suppress(compiler.BuildError):
            folders += nvrtc.include_folders()
        return [compiler.INCLUDE.parent, cache_folder(), *extension.readable(), *folders]

    def cache_file(self, unit: Unit) -> Path:
        return extension.cache_file(unit, self._arch) if extension.is_extension(unit) else self._parsed(unit).cached

    def build(self, unit: Unit, scratch: Path) -> Compiled:
        if extension.is_extension(unit):
            binary, reports = extension.build(unit, scratch, self._arch)
            kernels = [facts for report in reports for facts in read_ptx(*report).values()]
            resources = ("registers", "spilled", "shared")
            most = {name: max((facts[name] for facts in kernels), default=0) for name in resources}
            features = sorted({feature for facts in kernels for feature in facts["features"]})
            return Compiled(binary.name, {extension.ANY_FUNCTION: most | {"features": features}})
        compiled = nvrtc.compile_unit(self._parsed(unit))
        (scratch / "kernel.cuda").write_bytes(compiled.binary)
        return Compiled("kernel.cuda", read_ptx(compiled.ptx, compiled.log))

    def disassemble(self, unit: Unit, code: bytes, addresses: Sequence[int], scratch: Path) -> Disassembly:
        """Triton's binaries have line information. Those of `cuda()` are compiled again for it."""
        if unit is None:
            return Disassembly(sass.disassemble(code, scratch))
        parsed = self._parsed(unit)
        return Disassembly(sass.disassemble(nvrtc.cubin_with_lines(parsed), scratch), parsed.source)

    def device(self, role: Role) -> Device:
        return CudaDevice(self._gpu) if self._gpu and role == "run" else FakeCudaDevice(self._arch)

    def attach(self, context: WorkerContext) -> None:
        launches.attach(context)
        extension.attach(context)

    def describe(self, launches: Sequence[tuple[str, Facts]]) -> Description:
        kernels = [(name, KernelInfo(**facts)) for name, facts in launches]
        for name, kernel in kernels:
            if fault := kernel.fault(self._arch):
                raise Refusal("compile_error", f"{name} cannot launch on {self._arch.name}: {fault}.")
        return Description(
            max((kernel.memory for _, kernel in kernels), default=0),
            max((kernel.parallelism for _, kernel in kernels), default=0),
            [f"{name}: {kernel.report(self._arch)}" for name, kernel in kernels],
            any("TF32" in kernel.features for _, kernel in kernels),
        )

    def _parsed(self, unit: Unit) -> nvrtc.Unit:
        given = parse_unit(unit.get("cuda") if isinstance(unit, dict) else None)
        return nvrtc.Unit(given.source, given.defines, self._arch.name)
