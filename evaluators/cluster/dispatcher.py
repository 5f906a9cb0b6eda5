"""Which worker does what, and what happens when one is lost. It knows nothing of Ray.

A job is built by one worker and judged by any. When a worker is lost, its errands become suspects, and are tried again
elsewhere: alone, on a worker that has just evaluated the reference. Only a death under those conditions counts against
the kernel, so broken machines never condemn one.
"""

import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from ...conf import RunError
from ..results import Evaluation, Job, Kind, SearchSpace
from .spaces import Spaces

MOST_STRIKES = 2  # After the loss that made it a suspect.
MOST_FAULTS = 12  # Errors that living workers report on one errand, after which the run stops.
BUILDS_AHEAD = 4  # Jobs for each device, at most. Those that wait longer were chosen on older news.


class Gone(RunError):
    """A worker has died. One that lives and reports an error is only ever taken for a faulty machine."""


@dataclass(eq=False)
class Errand:
    method: Literal["build", "judge", "search_space"]
    arguments: tuple
    future: Future[Any]
    job: Job | None = None
    is_suspect: bool = False
    strikes: int = 0
    faults: int = 0


@dataclass(eq=False)
class Worker:
    """A station, as the dispatcher sees it. A failed call means that it is lost."""

    name: str
    call: Callable[..., Future[Any]]  # Takes the name of a Station's method, and its arguments.
    builds: int  # How many at once.
    judges: int
    is_exclusive: bool = False  # It times on the cores that it builds on, so it never does both at once.
    errands: list[Errand] = field(default_factory=list)
    is_proven: bool = False  # For the suspect that it holds.
    finished: int = 0

    def has_room(self, errand: Errand, slots: int) -> bool:
        if any(each.is_suspect for each in (errand, *self.errands)):
            return bool(slots) and not self.errands
        alike = sum((each.method == "judge") == (errand.method == "judge") for each in self.errands)
        return alike < slots and not (self.is_exclusive and alike < len(self.errands))


class Dispatcher:
    """Its methods may be called from any thread. All its state belongs to a thread of its own."""

    def __init__(self, hardware: str, kind: Kind, on_loss: Callable[[Worker, str], None]) -> None:
        """`on_loss` is told of each worker that is dropped, and why."""
        self._stamp, self._on_loss = partial(replace, hardware=hardware, kind=kind), on_loss
        self._workers: list[Worker] = []
        self._to_build: deque[Errand] = deque()
        self._to_judge: deque[Errand] = deque()
        self._spaces = Spaces()
        self._failure: Exception | None = None
        self._events: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="dispatcher", daemon=True).start()

    @property
    def judges(self) -> int:
        return sum(each.judges for each in self._workers)

    @property
    def capacity(self) -> int:
        builds = sum(each.builds for each in self._workers)
        return max(1, self.judges + min(max(builds, self.judges), BUILDS_AHEAD * self.judges))

    def submit(self, job: Job) -> Future[Evaluation]:
        errand = Errand("build", (replace(job, twin_of=None),), Future(), job)
        self._events.put(partial(self._to_build.append, errand))
        return errand.future

    def search_space(self, source: str) -> SearchSpace:
        if (space := self._spaces.take(source)) is not None:
            return space
        errand = Errand("search_space", (source,), Future())
        self._events.put(partial(self._to_build.appendleft, errand))
        return errand.future.result()

    def add(self, worker: Worker) -> None:
        self._events.put(lambda: setattr(self, "_workers", [*self._workers, worker]))

    def drop(self, worker: Worker, cause: BaseException) -> None:
        self._events.put(partial(self._drop, worker, cause))

    def fail(self, error: Exception) -> None:
        """Every job, now and later, ends with `error`."""
        self._events.put(lambda: setattr(self, "_failure", error))

    def close(self) -> None:
        self.fail(RunError("The cluster was closed."))
        self._events.put(None)

    def _serve(self) -> None:
        for event in iter(self._events.get, None):
            try:
                event()
                if not self._failure:
                    self._assign()
            except Exception as error:  # noqa: BLE001 - it is raised again in the threads that wait
                self._failure = error
            if self._failure:
                for errands in (self._to_build, self._to_judge, *(each.errands for each in self._workers)):
                    while errands:
                        errands.pop().future.set_exception(self._failure)

    def _assign(self) -> None:
        while self._to_judge and self._start_first(self._to_judge, lambda worker: worker.judges):
            pass
        has_builders = any(each.builds for each in self._workers)

        def slots(worker: Worker) -> int:
            if worker.is_exclusive and self._to_judge:  # Its wave of builds must end, so that it can judge.
                return 0
            return worker.builds if has_builders else 1

        while self._to_build and self._start_first(self._to_build, slots):
            pass

    def _start_first(self, errands: deque[Errand], slots: Callable[[Worker], int]) -> bool:
        free = [each for each in self._workers if each.has_room(errands[0], slots(each))]
        if not free:
            return False
        worker = min(free, key=lambda each: (len(each.errands), each.finished))
        worker.errands.append(errand := errands.popleft())
        if errand.is_suspect:
            self._call(worker, errand, self._proven, "prove")
        else:
            self._call(worker, errand, self._finished, errand.method, *errand.arguments)
        return True

    def _call(self, worker: Worker, errand: Errand, then: Callable[[Worker, Errand, Any], None], *call: Any) -> None:
        def answered(answer: Future[Any]) -> None:
            if worker not in self._workers or errand not in worker.errands:  # It has been given to another.
                return
            if error := answer.exception():
                self._drop(worker, error)
            else:
                then(worker, errand, answer.result())

        worker.call(*call).add_done_callback(lambda answer: self._events.put(partial(answered, answer)))

    def _proven(self, worker: Worker, errand: Errand, _: None) -> None:
        worker.is_proven = True
        self._call(worker, errand, self._finished, errand.method, *errand.arguments)

    def _finished(self, worker: Worker, errand: Errand, result: Any) -> None:
        worker.errands.remove(errand)
        worker.is_proven, worker.finished = False, worker.finished + 1
        if errand.method != "build" or not (job := errand.job):
            return errand.future.set_result(result)
        built, space = result
        if space is not None:
            self._spaces.add(job.source, space)
        if refusal := built if isinstance(built, Evaluation) else job.as_twin(built.program):
            return errand.future.set_result(self._stamp(refusal))
        self._to_judge.append(replace(errand, method="judge", arguments=(*errand.arguments, built)))

    def _drop(self, worker: Worker, cause: BaseException) -> None:
        if worker not in self._workers:
            return
        self._workers = [each for each in self._workers if each is not worker]
        worker.is_proven &= isinstance(cause, Gone)
        for errand in worker.errands:
            errand.is_suspect, errand.strikes = True, errand.strikes + worker.is_proven
            errand.faults += not isinstance(cause, Gone)
            if errand.faults >= MOST_FAULTS:
                errand.future.set_exception(RunError(f"{MOST_FAULTS} workers have failed on one job. {cause}"))
            elif errand.strikes < MOST_STRIKES:
                (self._to_judge if errand.method == "judge" else self._to_build).appendleft(errand)
            elif errand.job:
                reason = f"It was given up on, after {MOST_STRIKES} sound workers were lost while running it: {cause}"
                errand.future.set_result(self._stamp(Evaluation("runtime_error", reason)))
            else:
                errand.future.set_result(SearchSpace())
        self._on_loss(worker, str(cause))
