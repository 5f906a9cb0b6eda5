"""PyTorch's `load_inline`, which KernelBench solutions use. The candidate only names what it wants built."""

import functools
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...runtime import compiler
from ...runtime.cache import cache_folder
from ..protocol.jobs import Unit
from ..protocol.messages import Launch
from ..protocol.target import Architecture
from .interface import DeviceRequired, WorkerContext

NAME = "kernelqd_extension"
ANY_FUNCTION = "*"  # In the facts of a build, the name that stands for all its functions. Which one runs is not seen.
# Its parameters in order, and those of them that say nothing about what is built.
_PARAMETERS = "name cpp_sources cuda_sources sycl_sources functions extra_cflags extra_cuda_cflags".split()
_IGNORED = {"name", "build_directory", "verbose", "keep_intermediates", "use_pch"}


def is_extension(unit: Unit) -> bool:
    return isinstance(unit, dict) and isinstance(unit.get("load_inline"), dict)


def cache_file(unit: Unit, arch: Architecture | None) -> Path:
    nvcc = find_nvcc()
    toolchain = [torch.__version__, sys.version, compiler.Unit("").key, nvcc and [str(nvcc), nvcc.stat().st_mtime_ns]]
    identity = json.dumps([unit, arch and arch.name, toolchain])
    return cache_folder() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"


def readable() -> list[Path]:
    programs = [program.resolve() for program in (_find_ninja(), find_nvcc()) if program]
    homes = [nvcc.resolve().parents[1]] if (nvcc := find_nvcc()) else []  # It might be a user's home folder.
    toolkit = [
        path for home in homes for name in ("bin", "include", "lib*", "nvvm", "targets") for path in home.glob(name)
    ]
    return [Path(sysconfig.get_path("include")), *programs, *toolkit]


def find_nvcc() -> Path | None:
    homes = filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"))
    found = shutil.which("nvcc", path=os.pathsep.join([*(f"{home}/bin" for home in homes), os.environ.get("PATH", "")]))
    return Path(found) if found else None


def build(unit: Unit, scratch: Path, arch: Architecture | None) -> tuple[Path, list[tuple[str, str]]]:
    """The binary, and each CUDA source's PTX with ptxas's report. A PyTorch without CUDA can compile but not link."""
    from torch.utils import cpp_extension

    given, nvcc, ninja = dict(unit["load_inline"]), find_nvcc(), _find_ninja()
    if given.get("cuda_sources") and not (arch and nvcc):
        need = "nvcc, the CUDA toolkit's compiler, which was not found" if arch else "backend=cuda"
        raise compiler.BuildError(f"load_inline with CUDA sources needs {need}.")
    flags = [*(given.get("extra_cuda_cflags") or []), "--keep", f"--keep-dir={scratch}"]
    if arch and nvcc and given.get("cuda_sources") and not torch.version.cuda:
        sources = [given["cuda_sources"]] if isinstance(given["cuda_sources"], str) else given["cuda_sources"]
        headers = [] if given.get("no_implicit_headers") else ["torch/types.h", "cuda.h", "cuda_runtime.h"]
        (scratch / "cuda.cu").write_text("\n".join([*(f"#include <{name}>" for name in headers), *sources]))
        folders = [*cpp_extension.include_paths(), sysconfig.get_path("include")]
        flags += [*cpp_extension.COMMON_NVCC_FLAGS, "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", *(f"-I{f}" for f in folders)]
        target = [] if any("arch" in flag for flag in flags) else [f"-arch={arch.name}"]
        compiler.run([str(nvcc), "-std=c++20", *target, *flags, "-ptx", "cuda.cu", "-o", "cuda.ptx"], scratch)
        binary = scratch / "cuda.ptx"
    else:
        os.environ["PATH"] = os.pathsep.join([*([str(ninja.parent)] if ninja else []), os.environ.get("PATH", "")])
        os.environ["TORCH_CUDA_ARCH_LIST"] = f"{arch.name[3:-1]}.{arch.name[-1]}" if arch else ""
        cpp_extension.CUDA_HOME = nvcc and str(nvcc.resolve().parents[1])  # It would not follow a link to nvcc.
        cpp_extension._import_module_from_library = lambda *_: None  # Loading it would run the candidate's code.
        cpp_extension._run_ninja_build = lambda *_, **__: _run_ninja_file(scratch)
        given["extra_cuda_cflags"] = flags
        cpp_extension.load_inline(NAME, **given, build_directory=str(scratch))
        binary = scratch / f"{NAME}.so"
    assembler = [str(nvcc), "-cubin", f"-arch={arch and arch.name}", "-Xptxas=-v", "-o", "report.cubin"]
    reports = [
        (ptx.read_text(), subprocess.run([*assembler, ptx], cwd=scratch, capture_output=True, text=True).stderr)
        for ptx in sorted(scratch.glob("*.ptx"))[:1]
    ]
    return binary, reports


def _run_ninja_file(folder: Path) -> None:
    """Ninja itself would put each command in a process group of its own, out of the watchdog's reach."""
    for command in compiler.run(["ninja", "-t", "commands"], folder).splitlines():
        compiler.run(["/bin/sh", "-c", command], folder)


def attach(context: WorkerContext) -> None:
    """Stands in for all of `torch.utils.cpp_extension`, whose other builders a candidate could not run."""

    def load_inline(*args: Any, **kwargs: Any) -> "_Extension":
        given = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        wanted = json.loads(json.dumps({name: value for name, value in given.items() if name not in _IGNORED}))
        return _Extension(context, context.declare({"load_inline": wanted}))

    module: Any = ModuleType("torch.utils.cpp_extension")
    module.load_inline, module.CUDA_HOME, module.ROCM_HOME = load_inline, None, None
    sys.modules[module.__name__] = torch.utils.cpp_extension = module  # pyright: ignore


class _Extension:
    def __init__(self, context: WorkerContext, unit: int) -> None:
        self._context, self._unit = context, unit

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        context = self._context
        real: Any = getattr(self._module, name) if context.role == "run" else None

        def call(*args: Any, **kwargs: Any) -> Any:
            if real and not context.is_tracing:
                return real(*args, **kwargs)
            result, seconds = context.timed(lambda: real and real(*args, **kwargs))
            if context.is_tracing:
                context.launches.append(Launch(self._unit, name, seconds))
            if not real:
                raise DeviceRequired("an extension's functions cannot run without a GPU")
            return result

        self.__dict__[name] = call
        return call

    @functools.cached_property
    def _module(self) -> ModuleType:
        binary = self._context.request_build(self._context.units[self._unit])
        spec: Any = importlib.util.spec_from_file_location(NAME, binary)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module


def _find_ninja() -> Path | None:
    found = shutil.which("ninja", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]))
    return Path(found) if found else None
