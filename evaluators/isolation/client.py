"""Typed requests to a worker."""

import contextlib
import ctypes
import functools
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ..protocol.codec import decode
from ..protocol.errors import Declined, Killed, NeedsDevice, Refusal, untrusted_data
from ..protocol.jobs import Unit
from ..protocol.messages import BuildNeeded, Failure, Request, Result
from .process import Process

T = TypeVar("T")


class WorkerClient:
    """Its methods raise Refusal if the request fails, or the worker dies or passes a limit."""

    def __init__(self, process: Process, build: Callable[[Unit], Path]) -> None:
        """`build` gives the binary of a unit that the worker asks for."""
        self.process, self._build = process, build

    def request(self, request: Request[T]) -> T:
        return self.timed_request(request)[0]

    def timed_request(self, request: Request[T]) -> tuple[T, float]:
        """The result, and the seconds that the worker ran for, by this process's clock."""
        _pause_own_threads()
        self.process.send(request)
        return self.receive(request)

    def receive(self, request: Request[T]) -> tuple[T, float]:
        """For a request that has been sent."""
        total = 0.0
        while True:
            message, seconds = self.process.receive()
            total += seconds
            with untrusted_data():
                reply = decode(Result | Failure | BuildNeeded, message)
                if isinstance(reply, Result):
                    return decode(_result_type(type(request)), reply.value), total
            if isinstance(reply, Failure):
                raise _refusal(reply)
            self.process.send(str(self._build(reply.unit)))


def _refusal(failure: Failure) -> Refusal:
    match failure.kind:
        case "raised":
            return Refusal("runtime_error", failure.message)
        case "declined":
            return Declined("runtime_error", failure.message)
        case "needs_device":
            return NeedsDevice(failure.message)
        case "not_compiled":
            return Refusal("compile_error", failure.message)
        case "compiler_killed":
            return Killed("compile_error", failure.message)


@functools.cache
def _result_type(request: Any) -> Any:
    return typing.get_args(request.__orig_bases__[0])[0]


@functools.cache
def _openmp() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        return ctypes.CDLL("libgomp.so.1")


def _pause_own_threads() -> None:
    """This process's OpenMP threads spin for milliseconds after their work, on the cores that the worker needs."""
    if pause := getattr(_openmp(), "omp_pause_resource_all", None):
        pause(1)
