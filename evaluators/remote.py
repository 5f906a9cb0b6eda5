"""A model that lives in a child process, as the evaluator uses it."""

import contextlib
import ctypes
import errno
import functools
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..conf import RunError
from .backends import Unit
from .builder import MAX_UNITS, Builder
from .correctness.oracle import Oracle
from .isolation.process import Process
from .results import Refusal
from .tensors import Writer, extent, named_leaves

MAX_SPREAD = 1024  # How many times its own size a strided result may span.


class Declined(Refusal):
    """The kernel raised NotImplementedError."""


class Excused(Declined):
    """The call needs a GPU, and there is none. The kernel is not at fault."""


@dataclass(frozen=True)
class Remote:
    """A tensor in a child's memory."""

    address: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def end(self) -> int:
        return self.address + extent(self.shape, self.strides) * self.dtype.itemsize

    def overlaps(self, other: "Remote") -> bool:
        return max(self.address, other.address) < min(self.end, other.end)


class RemoteModel:
    def __init__(self, process: Process, builder: Builder, may_excuse: bool = False) -> None:
        self.process, self._builder = process, builder
        self.is_apart = False  # Whether its tensors are on a device with memory of its own.
        self._may_excuse = may_excuse
        self.units: list[Unit] = []  # Those that it has loaded.
        self.homeless: list[str] = []  # The reference's weights that have no place in it.
        self.feed: object = None  # The one that it is armed with.
        self._oracle: Oracle | None = None

    def request(self, method: str, *arguments: Any) -> Any:
        return self.timed_request(method, *arguments)[0]

    def timed_request(self, method: str, *arguments: Any) -> tuple[Any, float]:
        """The result of one of Worker's methods, and the seconds that the child ran for."""
        _rest_own_threads()
        self.process.send((method, arguments))
        return self.collect()

    def collect(self) -> tuple[Any, float]:
        answer, seconds = self.process.receive()
        while "build" in answer:
            if answer["build"] not in self.units:
                self.units.append(answer["build"])
            if len(self.units) > MAX_UNITS:
                raise Refusal("rejected", f"It asked for more than the limit of {MAX_UNITS} builds.")
            self.process.send(str(self._builder.build(answer["build"])))
            answer, more = self.process.receive()
            seconds += more
        if "error" in answer:
            kind = answer.get("kind")
            refusal = Declined if kind == "declined" else Excused if kind == "excused" and self._may_excuse else Refusal
            raise refusal("compile_error" if kind == "unbuilt" else "runtime_error", str(answer["error"]))
        return answer.get("result"), seconds

    def adopt(self, oracle: Oracle) -> None:
        """Give the model the sizes and the weights of `oracle`'s reference."""
        if oracle is self._oracle and not oracle.changed_weights:
            return
        previous, self._oracle = self._oracle, None
        if previous is None or previous.task is not oracle.task:
            shapes = {name: tuple(weight.shape) for name, weight in oracle.weights.items()}
            homeless = self.request("construct", oracle.task.init_inputs(), shapes)
            with distrusting():
                self.homeless = [name for name in shapes if name in homeless]
        self.request("load_weights", Writer(self.process.arena).put_all(oracle.weights))
        self._oracle = oracle

    def fetch(self, tensor: Remote) -> Tensor:
        """A copy, made while the child is suspended. The caller has checked the tensor's shape."""
        count = extent(tensor.shape, tensor.strides)
        if count > MAX_SPREAD * max(1024, torch.Size(tensor.shape).numel()):
            raise Refusal("wrong", "A result is a view of a far larger tensor.")
        memory = torch.empty(count, dtype=tensor.dtype)
        address, size = tensor.address, tensor.end - tensor.address
        if self.is_apart:
            with distrusting():
                address = int(self.request("expose", address, size)) % 2**64
        try:
            self.process.read_memory(address, memory.data_ptr(), size)
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOSYS):
                raise RunError(
                    "This system forbids reading a child's memory (process_vm_readv), which is how results are "
                    "fetched. Set kernel.yama.ptrace_scope to 0 or 1, or give the container CAP_SYS_PTRACE."
                ) from None
            raise Refusal("runtime_error", "A result points to memory that is not there.") from None
        return memory.as_strided(tensor.shape, tensor.strides)


def read_result(described: Any, name: str) -> dict[str, Any]:
    """From `describe`'s JSON to named leaves, with a Remote for each tensor."""

    def rebuilt(described: Any) -> Any:
        match described:
            case {"tensor": [int(address), str(dtype), list(shape), list(strides)]}:
                kind = getattr(torch, dtype, None)
                numbers = all(type(n) is int and 0 <= n < 2**63 for n in [address, *shape, *strides])
                if isinstance(kind, torch.dtype) and numbers and len(shape) == len(strides):
                    return Remote(address, kind, tuple(shape), tuple(strides))
            case {"value": None | int() | float() as value}:
                return value
            case {"list": list(items)}:
                return [rebuilt(item) for item in items]
            case {"dict": dict(items)}:
                return {key: rebuilt(item) for key, item in items.items()}
            case {"odd": what}:
                raise Refusal("wrong", f"It returned {what}.")
        raise ValueError

    with distrusting():
        return named_leaves(rebuilt(described), name)


@contextlib.contextmanager
def distrusting() -> Generator[None]:
    """Around code that takes a child's answer apart: one of the wrong form is the candidate's doing."""
    try:
        yield
    except (ValueError, TypeError, LookupError, RecursionError, ArithmeticError):
        raise Refusal("rejected", "The kernel tampered with the evaluator's messages.") from None


@contextlib.contextmanager
def as_machine_fault(what: str = "The reference failed in its own process.") -> Generator[None]:
    """A baseline's failure is never the kernel's."""
    try:
        yield
    except Refusal as refusal:
        raise RunError(f"{what} {refusal}") from None


@functools.cache
def _openmp() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libgomp.so.1")


def _rest_own_threads() -> None:
    """This process's OpenMP threads spin for milliseconds after their work, on the cores that the child needs."""
    if pause := getattr(_openmp(), "omp_pause_resource_all", None):
        pause(1)
