"""What a candidate is timed against: the reference, eager and compiled, each in a process of its own."""

import contextlib
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Literal

import torch

from ..correctness.remote_model import RemoteWorker
from ..isolation.process import Process
from ..protocol import messages as m
from ..protocol.errors import Refusal, as_machine_fault
from ..protocol.results import BASELINE_NAMES
from ..timing.workload import Workload

# CUDA graphs are for all sides or for none, as eval.cuda_graphs says.
COMPILE_MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}


@dataclass
class _Compiled:
    request: m.CompileModels
    state: Literal["wanted", "compiling", "ready", "failed"] = "wanted"
    worker: RemoteWorker | None = None


class Baselines:
    """torch.compile can take a minute, so on the CPU it gets ready between timings."""

    def __init__(self, workloads: Sequence[Workload], start: Callable[[], RemoteWorker], names: Sequence[str]) -> None:
        self._workloads, self._start = workloads, start
        self._eager: RemoteWorker | None = None
        self._compiled = {
            name: _Compiled(m.CompileModels(mode)) for name, mode in COMPILE_MODES.items() if name in names
        }
        self._attention: dict[Workload, str] = {}  # The back end that each is fastest with, once that is known.
        self.notes: list[str] = []

    def eager(self, fresh: bool = False) -> RemoteWorker:
        """`fresh` starts its process anew."""
        if fresh and self._eager:
            self._eager.close()
            self._eager = None
        with as_machine_fault():
            self._eager = self._eager or self._start_reference()
        return self._eager

    def compiled(self) -> dict[str, RemoteWorker]:
        """Those that are ready."""
        for name, compiled in self._compiled.items():
            if compiled.worker and compiled.state == "compiling" and compiled.worker.process.has_answered:
                self._finish(name)
        return {name: c.worker for name, c in self._compiled.items() if c.worker and c.state == "ready"}

    def wait(self) -> None:
        """Until torch.compile is ready, or has failed. On a GPU one goes at a time, since it times what it builds."""
        if self._workloads[0].task.device == "cpu":
            self.resume_compiling()  # All together, since a suspended one may hold a lock that another needs.
        for name in self._compiled:
            self._begin(name)
            self._finish(name)

    @contextlib.contextmanager
    def for_profiling(self, name: str) -> Generator[RemoteWorker]:
        """Raises Refusal. On a GPU it is another process than the timed one, whose launches a profiler would slow."""
        if name != "eager":
            self.wait()
            if name not in self.compiled():
                said = (note for note in self.notes if note.startswith(BASELINE_NAMES[name]))
                raise Refusal("runtime_error", " ".join(said))
        if self._workloads[0].task.device == "cpu":
            yield self.eager() if name == "eager" else self.compiled()[name]
            return
        with self._start_reference() as worker:
            if name != "eager":
                worker.request(self._compiled[name].request)
            yield worker

    def resume_compiling(self) -> None:
        """Nothing may be timed until it is suspended."""
        self.compiled()
        for name in self._compiled:
            self._begin(name)
        for process in self._compiling():
            process.resume()

    def suspend_compiling(self) -> None:
        for process in self._compiling():
            process.suspend()

    def _compiling(self) -> list[Process]:
        return [c.worker.process for c in self._compiled.values() if c.worker and c.state == "compiling"]

    def _begin(self, name: str) -> None:
        if (compiled := self._compiled[name]).state == "wanted":
            with self._noting_failure(name):
                compiled.worker, compiled.state = self._start_reference(), "compiling"
                compiled.worker.process.send(compiled.request)

    def _finish(self, name: str) -> None:
        if (compiled := self._compiled[name]).worker and compiled.state == "compiling":
            with self._noting_failure(name):
                compiled.worker.process.resume()
                compiled.worker.receive(compiled.request)
                compiled.state = "ready"

    @contextlib.contextmanager
    def _noting_failure(self, name: str) -> Generator[None]:
        try:
            yield
        except Refusal as refusal:
            self._compiled[name].state = "failed"
            self.notes.append(f"{BASELINE_NAMES[name]} failed on this task, so it was not timed: {_cause(refusal)}")
            if worker := self._compiled[name].worker:
                worker.close()

    def _start_reference(self) -> RemoteWorker:
        worker = self._start()
        for workload in self._workloads:
            model = worker.model(workload.oracle).number
            if workload.operator == "attention" and workload.task.device == "cuda" and workload not in self._attention:
                found = self._attention[workload] = worker.request(m.FindAttentionBackend(model))
                if found:
                    self.notes.append(f"At {workload.label}, the baselines use SDPBackend.{found}, which is faster.")
                worker.request(m.ReleaseMemory())
            if backend := self._attention.get(workload):
                worker.request(m.UseAttentionBackend(model, backend))
        return worker


def _cause(refusal: Refusal) -> str:
    cause = str(refusal).strip().partition("\n")[0][:300]
    return (
        f"{cause}. It cannot link where PyTorch's own path holds a space, as here." if " " in torch.__file__ else cause
    )
