"""Inside a candidate's process: the launches of `cuda()` are run, traced or only built."""

import functools
import math
from pathlib import Path
from typing import Any

from ....runtime import cuda_library
from ...protocol.messages import Launch
from ..interface import DeviceRequired, WorkerContext


def attach(context: WorkerContext) -> None:
    class Library(cuda_library.Library):
        def __init__(self, source: str, defines: tuple[tuple[str, str], ...]) -> None:
            super().__init__(source, defines)
            self._number = context.declare({"cuda": [source, list(map(list, defines))]})

        def _binary(self) -> bytes:
            return Path(context.request_build(context.units[self._number])).read_bytes()

        def launch(self, name: str, grid: tuple, block: tuple, shared: int, values: list[Any]) -> None:
            if context.role == "run" and not context.is_tracing:
                return super().launch(name, grid, block, shared, values)
            if context.role == "interpret":
                raise DeviceRequired("CUDA kernels cannot run without a GPU")
            real = functools.partial(super().launch, name, grid, block, shared, values)
            seconds = context.timed(real)[1] if context.role == "run" else 0.0
            if context.is_tracing:
                shape = {"grid": list(map(int, grid)), "threads": int(math.prod(block)), "dynamic_shared": int(shared)}
                context.launches.append(Launch(self._number, name, seconds, shape))

    cuda_library.Library = Library
