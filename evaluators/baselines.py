"""The reference, eager and compiled, each in a process of its own."""

import contextlib
from collections.abc import Callable, Generator

import torch

from .remote import RemoteModel, as_machine_fault
from .results import Refusal
from .tensors import Writer
from .workload import Workload


class Baselines:
    """One workload's baselines. torch.compile can take a minute, so it gets ready while others build."""

    def __init__(self, workload: Workload, start: Callable[[], RemoteModel], precision: str, compiles: bool) -> None:
        self._workload, self._start, self._precision = workload, start, precision
        self._eager: RemoteModel | None = None
        self._compiled: RemoteModel | None = None
        self._compile_state = "wanted" if compiles else "off"  # Then "working", and "ready" or "off".
        self.note: str | None = None

    def sides(self, fresh: bool) -> dict[str, RemoteModel]:
        """The baselines that are ready. `fresh` starts eager's process anew."""
        if fresh and self._eager:
            self._eager.process.close()
            self._eager = None
        if self._eager is None:
            with as_machine_fault():
                self._eager = self._reference()
        self._advance(wait=False)
        ready = {"compile": self._compiled} if self._compiled and self._compile_state == "ready" else {}
        return {"eager": self._eager, **ready}

    def wait(self) -> None:
        """Until torch.compile is ready, or has failed."""
        self._advance(wait=True)

    @contextlib.contextmanager
    def compiling(self) -> Generator[None]:
        """Let torch.compile work meanwhile. Nothing may be timed inside."""
        self._advance(wait=False, may_begin=True)
        working = self._compiled if self._compile_state == "working" else None
        if working:
            working.process.resume()
        try:
            yield
        finally:
            if working:
                working.process.suspend()

    def close(self) -> None:
        for model in filter(None, (self._eager, self._compiled)):
            model.process.close()

    def _advance(self, wait: bool, may_begin: bool = False) -> None:
        try:
            if self._compile_state == "wanted" and (wait or may_begin):
                self._compiled = self._reference()
                arguments = Writer(self._compiled.process.arena).put_all(self._workload.trials[0].inputs)
                self._compiled.process.send(("compile", (arguments,)))
                self._compile_state = "working"
            if self._compiled and self._compile_state == "working" and (wait or self._compiled.process.has_answered):
                self._compiled.process.resume()
                self._compiled.collect()
                self._compile_state = "ready"
        except Refusal as refusal:
            self._compile_state = "off"
            self.note = f"torch.compile failed on this task, so it was not timed: {_cause(refusal)}"
            if self._compiled:
                self._compiled.process.close()

    def _reference(self) -> RemoteModel:
        model = self._start()
        model.request("load_reference", self._workload.task.spec, self._precision)
        model.adopt(self._workload.oracle)
        return model


def _cause(refusal: Refusal) -> str:
    cause = str(refusal).strip().partition("\n")[0][:300]
    if "CppCompileError" in cause and " " in torch.__file__:
        return f"{cause}. It cannot link where PyTorch's own path holds a space, as here."
    return cause
