"""A GPU back end inside a candidate's process: launches are run, watched, rehearsed or interpreted.

This is imported before the process is confined, and Triton only after that, once its switches are set.
"""

import contextlib
import functools
import math
import os
import subprocess
import time
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import torch

from ....runtime import cuda_library
from ....runtime.compiler import BuildError
from .. import Launch, Presence, Unchecked
from ..target import Architecture
from . import code
from .interpreter import mend_interpreter


def attach_cuda(presence: Presence) -> None:
    class Library(cuda_library.Library):
        def __init__(self, source: str, defines: tuple[tuple[str, str], ...]) -> None:
            super().__init__(source, defines)
            self._unit = presence.declare({"cuda": [source, [list(each) for each in defines]]})

        def _binary(self) -> bytes:
            return Path(presence.request_build(presence.units[self._unit])).read_bytes()

        def launch(self, name: str, grid: tuple, block: tuple, shared: int, values: list[Any]) -> None:
            if presence.launches is None and presence.role == "run":
                return super().launch(name, grid, block, shared, values)
            if presence.role == "interpret":
                raise Unchecked("CUDA kernels cannot run without a GPU")
            real = functools.partial(super().launch, name, grid, block, shared, values)
            seconds = timed(presence, real)[1] if presence.role == "run" else 0.0
            if presence.launches is not None:
                shape = {"grid": list(map(int, grid)), "threads": int(math.prod(block)), "dynamic_shared": int(shared)}
                presence.launches.append(Launch(self._unit, name, seconds, shape))

    cuda_library.Library = Library


def timed(presence: Presence, call: Callable[[], Any]) -> tuple[Any, float]:
    presence.device.synchronize()
    started = time.perf_counter()
    result = call()
    presence.device.synchronize()
    return result, time.perf_counter() - started


def attach_triton(presence: Presence, arch: Architecture) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(presence.workshop)
    os.environ["TRITON_INTERPRET"] = str(int(presence.role == "interpret"))
    from triton.runtime import autotuner, cache, driver, jit

    def put(self: Any, data: Any, filename: str, binary: bool = True) -> str:
        """Triton's own renames across folders, which Landlock forbids before Linux 5.19."""
        (file := Path(self.cache_dir, filename)).write_bytes(data if isinstance(data, bytes) else str(data).encode())
        return str(file)

    def unprobed(*args: Any, real: Any = autotuner.Autotuner._bench, **kwargs: Any) -> Any:
        """What the autotuner allocates and clears is not the kernel's."""
        with torch._C._DisableTorchDispatch():
            return real(*args, **kwargs)

    cache.FileCacheManager.put, autotuner.Autotuner._bench = put, unprobed
    if presence.role == "run":
        return
    driver.set_active(_StandInDriver(presence, arch))  # pyright: ignore
    if presence.role == "interpret":
        mend_interpreter()
    else:
        jit.JITFunction.run = _rehearsing(jit.JITFunction.run, presence, arch)


@contextlib.contextmanager
def watching_triton(presence: Presence) -> Generator[None]:
    from triton.runtime.jit import JITFunction

    def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        kernel, seconds = timed(presence, lambda: real(function, *args, grid=grid, warmup=warmup, **kwargs))
        if presence.launches is not None and not warmup:
            presence.launches.append(_launch(kernel, _grid(function, grid, args, kwargs), seconds))
        return kernel

    real = JITFunction.run
    JITFunction.run = run if presence.role == "run" else real  # pyright: ignore
    try:
        yield
    finally:
        JITFunction.run = real


def _rehearsing(real: Any, presence: Presence, arch: Architecture) -> Any:
    from triton.errors import TritonError
    from triton.runtime.errors import OutOfResources

    def run(function: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        try:
            kernel = real(function, *args, grid=grid, warmup=True, **kwargs)
        except RuntimeError as error:  # A pass of the compiler failed.
            raise error if isinstance(error, TritonError) else BuildError(str(error)) from None
        if presence.launches is not None and not warmup:
            presence.launches.append(_launch(kernel, _grid(function, grid, args, kwargs), 0.0))
        elif kernel.metadata.shared > arch.shared:  # The autotuner is trying settings, and passes over such a one.
            raise OutOfResources(kernel.metadata.shared, arch.shared, "shared memory")
        return kernel

    return run


def _grid(function: Any, grid: Any, args: tuple, kwargs: dict[str, Any]) -> list[int]:
    defaults = {each.name: each.default for each in function.params if each.has_default}
    given = defaults | dict(zip(function.arg_names, args, strict=False)) | kwargs
    sizes: Any = grid(given) if callable(grid) else grid
    return list(map(int, sizes))


def _launch(kernel: Any, grid: list[int], seconds: float) -> Launch:
    meta = kernel.metadata
    shape = {"grid": grid, "threads": meta.num_warps * meta.target.warp_size, "dynamic_shared": meta.shared}
    return Launch(None, kernel.name, seconds, _facts(kernel) | shape)


@functools.cache
def _facts(kernel: Any) -> dict[str, Any]:
    from triton import knobs

    if "amdgcn" in kernel.asm:
        return code.read_amdgcn(kernel.asm["amdgcn"])
    cubin = next(path for name, path in kernel.metadata_group.items() if name.endswith(".cubin"))
    usage = subprocess.run([knobs.nvidia.cuobjdump.path, "-res-usage", cubin], capture_output=True, text=True)
    return code.read_cubin(kernel.asm["ptx"], usage.stdout)


class _StandInDriver:
    """All that Triton's compiler and autotuner ask of a driver."""

    def __init__(self, presence: Presence, arch: Architecture) -> None:
        self._presence, self._arch, self.utils = presence, arch, self

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        arch = self._arch
        return GPUTarget(*(("hip", arch.name) if arch.is_amd else ("cuda", int(arch.name[3:]))), arch.warp)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_properties(self, device: int) -> dict[str, int]:
        processors = torch.cuda.get_device_properties(device).multi_processor_count
        limits = {"max_shared_mem": self._arch.shared, "max_num_regs": code.REGISTERS, "warpSize": self._arch.warp}
        return limits | {"multiprocessor_count": processors}

    def get_benchmarker(self) -> Callable[..., list[float]]:
        def try_once(call: Callable[[], None], **_: Any) -> list[float]:
            """Builds the setting. All come out equal, so the autotuner takes the first that can launch."""
            watched, self._presence.launches = self._presence.launches, None
            try:
                if self._presence.role == "rehearse":
                    call()
            finally:
                self._presence.launches = watched
            return [1.0] * 3

        return try_once
