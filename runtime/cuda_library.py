"""CUDA source as an object whose attributes are its kernels. CuPy launches them on PyTorch's memory and stream."""

import importlib
import json
import operator
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from . import nvrtc
from .cache import is_cached, publish
from .compiler import as_macros

Dims = tuple[int, ...]


def _pointer(tensor: torch.Tensor | None) -> np.uint64:
    if tensor is not None and not (isinstance(tensor, torch.Tensor) and tensor.is_cuda):
        raise TypeError("a pointer takes a tensor on the GPU, or None")
    return np.uint64(0 if tensor is None else tensor.data_ptr())


def _integer(letter: str) -> Callable[[Any], Any]:
    kind = np.dtype({"q": "i8", "Q": "u8", "i": "i4", "I": "u4"}[letter]).type
    return lambda value: kind(operator.index(value))


_CONVERTERS = {"P": _pointer, "f": np.float32, "d": np.float64, "B": np.bool_} | {k: _integer(k) for k in "iIqQ"}


class Kernel:
    """`kernel[grid, block](*arguments)`, or `kernel[grid, block, bytes of dynamic shared memory](*arguments)`."""

    def __init__(self, library: "Library", name: str, letters: str) -> None:
        if "?" in letters:
            raise TypeError(f"parameter {letters.index('?') + 1} of {name} is no pointer, bool, int, long or float")
        self.library, self.name = library, name
        self._converters = [_CONVERTERS[letter] for letter in letters]

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        grid, block = (tuple(each) if isinstance(each, tuple | list) else (each,) for each in shape[:2])
        shared = shape[2] if len(shape) > 2 else 0

        def launch(*arguments: Any) -> None:
            if len(arguments) != len(self._converters):
                raise TypeError(f"{self.name} takes {len(self._converters)} arguments, not {len(arguments)}")
            values = [convert(each) for convert, each in zip(self._converters, arguments, strict=False)]
            if all(grid):  # CuPy would run an empty grid as one block.
                self.library.launch(self.name, grid, block, shared, values)

        return launch


class Library:
    """Built, or taken from the cache, when one of its kernels is first asked for."""

    def __init__(self, source: str, defines: tuple[tuple[str, str], ...]) -> None:
        self._source, self._defines = source, defines
        self._functions: dict[tuple[int, str], Any] = {}
        self._granted: dict[tuple[int, str], int] = {}
        self._modules: dict[int, Any] = {}

    def __getattr__(self, name: str) -> Kernel:
        if name.startswith("_"):
            raise AttributeError(name)
        signatures = json.loads(self._binary().partition(b"\n")[0])
        if name not in signatures:
            raise AttributeError(f'the CUDA source defines no extern "C" __global__ function named {name}')
        kernel = self.__dict__[name] = Kernel(self, name, signatures[name])
        return kernel

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), (self._source, self._defines)

    def launch(self, name: str, grid: Dims, block: Dims, shared: int, values: list[Any]) -> None:
        device = torch.cuda.current_device()
        function = self._functions.get((device, name)) or self._load(device, name)
        if shared > self._granted.get((device, name), 0):  # Past 48 KiB, with the static part, it must be asked for.
            self._granted[device, name] = shared
            driver = importlib.import_module("cupy.cuda").driver
            driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared)
        stream = torch._C._cuda_getCurrentRawStream(device)  # As Triton does: the public call takes microseconds.
        function(grid, block, values, shared, SimpleNamespace(ptr=stream))

    def _load(self, device: int, name: str) -> Any:
        cupy = importlib.import_module("cupy.cuda")
        with cupy.Device(device):
            if device not in self._modules:
                module = cupy.function.Module()
                module.load(self._binary().partition(b"\n")[2])
                self._modules[device] = module
            self._functions[device, name] = self._modules[device].get_function(name)
        return self._functions[device, name]

    def _binary(self) -> bytes:
        unit = nvrtc.Unit(self._source, self._defines, "sm_{}{}".format(*torch.cuda.get_device_capability()))
        if not is_cached(unit.cached):
            publish(nvrtc.compile_unit(unit).binary, unit.cached)
        return unit.cached.read_bytes()


def cuda(source: str, defines: Mapping[str, object] | None = None) -> Library:
    """The `extern "C" __global__` functions of `source`, compiled for the current GPU.

    Each of `defines` becomes a macro. Launch one as `kernels.name[grid, block](x, y, n)`: a pointer takes a tensor
    (or None), and a number takes a Python number. It runs on PyTorch's current device and stream. Nothing checks a
    tensor's dtype, shape or strides. The first use of a kernel raises `BuildError` if the source does not compile.
    """
    return Library(source, as_macros(defines))
