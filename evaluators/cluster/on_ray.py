"""A Ray cluster: this hires a station for each device and for spare cores, and replaces those that are lost."""

import contextlib
import queue
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...conf import Config, RunError, UsageError
from ...tasks import TaskSpec
from ..backends import backend_class
from ..backends.target import Target
from ..results import Evaluation, Job, Kind, Roofline, SearchSpace
from . import Note
from .connection import connected
from .dispatcher import Dispatcher, Gone, Worker
from .patience import Patience
from .station import Report, Station

if TYPE_CHECKING:
    from .actors import Actor
    from .census import Demand

FIRST_PAUSE, PAUSE = 0.1, 1.0  # Seconds between looks at the cluster, before the first device is ready and after.
MOST_FAILURES = 3  # Stations in a row that a node loses before they have done anything.


@dataclass(eq=False)
class Hire:
    actor: "Actor"
    demand: "Demand"
    node: Future[str]  # Done once Ray has found it a place.
    opening: Future[Report] | None = None
    worker: Worker | None = None

    @property
    def place(self) -> str | None:
        return self.node.result() if self.node.done() and not self.node.exception() else None


class RayCluster:
    def __init__(self, spec: TaskSpec, config: Config, note: Note) -> None:
        self._spec, self._config, self._note = spec, config, note
        self._hires: list[Hire] = []
        self._losses: queue.SimpleQueue[tuple[Worker, str]] = queue.SimpleQueue()
        self._failures = Counter[str]()
        self._warned: set[str] = set()
        self._is_open = False  # Whether a device has been ready.
        self._patience = Patience(config.cluster.patience, note)
        self._closing = threading.Event()
        with contextlib.ExitStack() as stack:
            stack.enter_context(connected(config.cluster))
            stack.callback(self._dismiss_all)
            self._take_census()
            _wait_until(lambda: self._tend() and self._is_open)
            tender = threading.Thread(target=self._keep_tending, name="cluster", daemon=True)
            tender.start()
            stack.callback(lambda: (self._closing.set(), self._dispatcher.close(), tender.join(1)))
            self.close = stack.pop_all().close

    @property
    def capacity(self) -> int:
        return self._dispatcher.capacity

    def submit(self, job: Job) -> Future[Evaluation]:
        return self._dispatcher.submit(job)

    def search_space(self, source: str) -> SearchSpace:
        return self._dispatcher.search_space(source)

    def describe_hardware(self) -> str:
        return self._description

    def rooflines(self) -> list[Roofline]:
        return self._rooflines

    def _take_census(self) -> None:
        from .actors import living_nodes
        from .census import Census

        config, patience = self._config, self._patience
        _wait_until(lambda: patience.check(any(cpus or gpus for _, cpus, gpus in living_nodes().values())))
        may_use_gpus, address = config.cluster.gpus != [], config.cluster.address
        has_gpus = may_use_gpus and any(gpus for _, _, gpus in living_nodes().values())
        self._backend = config.backend or ("triton" if config.arch or has_gpus else "cpp")
        if self._backend == "cpp" and not config.backend and may_use_gpus and address:
            self._note("The cluster has no GPU now, so the run is for its CPUs. To wait for one, set backend=triton.")
        self._kind: Kind = backend_class(self._backend).kind
        if self._kind == "cpu":
            if config.arch:
                raise UsageError(f"arch has no effect with backend={self._backend}, on the CPU.")
            self._clock, patience.wanted = "cpu", "node that is free to time on"
        elif has_gpus or (address and may_use_gpus):
            self._clock, patience.wanted = "gpu", "free GPU that fits (cluster.gpus=[] builds and checks without one)"
        else:
            self._clock, patience.wanted = "nothing", "free cores"
        self._census = census = Census(self._backend, self._clock, config.cluster, self._note)

        def is_settled() -> bool:
            if not census.update():
                return False
            census.require_wanted_hardware()
            return patience.check(census.settle())

        _wait_until(is_settled)

    def _keep_tending(self) -> None:
        try:
            while not self._closing.wait(PAUSE):
                self._tend()
        except Exception as error:  # noqa: BLE001 - it is raised again in the loop
            is_plain = isinstance(error, RunError)
            self._dispatcher.fail(error if is_plain else RunError(f"The Ray cluster has failed: {error}"))

    def _tend(self) -> bool:
        """One round of replacing, hiring and putting to work. Gives whether any device has a station."""
        self._census.update()
        while not self._losses.empty():
            worker, cause = self._losses.get()
            self._lose(next(each for each in self._hires if each.worker is worker), cause)
        for hire in list(self._hires):
            self._advance(hire)
        self._hire(self._census.evaluators())
        if self._is_open:
            self._hire(self._census.builders())
        return self._patience.check(any(each.place and each.demand.judges for each in self._hires))

    def _hire(self, demand: "Demand") -> None:
        from .actors import Actor

        alike = [each for each in self._hires if bool(each.demand.judges) == bool(demand.judges)]
        for hire in [each for each in alike if not each.node.done() and each.demand.nodes != demand.nodes]:
            self._dismiss(hire)  # It waits for other nodes than those that there now are.
            alike.remove(hire)
        claim = {"num_cpus": demand.cpus, "num_gpus": demand.gpus}
        useful = sum(not each.place or each.place in demand.nodes for each in alike)  # Others are on barred nodes.
        room = min(demand.count - useful, (self._config.cluster.devices or sys.maxsize) - len(alike))
        for _ in range(0 if self._closing.is_set() else room):
            actor = Actor(Station, demand.nodes, claim, max(1, demand.builds) + demand.judges)
            self._hires.append(Hire(actor, demand, actor.call("node")))

    def _advance(self, hire: Hire) -> None:
        if hire.worker:
            if hire.place not in self._census.nodes:
                self._dispatcher.drop(hire.worker, Gone("Its node has left the cluster."))
        elif not (awaited := hire.opening or hire.node).done():
            return
        elif error := awaited.exception():
            if isinstance(error, UsageError) and not self._is_open:  # The task or an option is at fault.
                raise error
            self._lose(hire, str(error))
        elif hire.opening:
            self._put_to_work(hire, hire.opening.result())
        else:
            hire.opening = hire.actor.call("open", self._spec, self._config.eval, self._target_for(hire.demand))

    def _target_for(self, demand: "Demand") -> Any:
        if self._is_open and not demand.judges:
            return Target(self._backend, self.target.arch)
        return self._backend, self._config.arch, {"cpu": None, "gpu": [0], "nothing": []}[self._clock]

    def _put_to_work(self, hire: Hire, report: Report) -> None:
        if not self._is_open:
            self._dispatcher = Dispatcher(report.hardware, self._kind, lambda *loss: self._losses.put(loss))
            self._is_open, self.target, self.hardware = True, report.target, report.hardware
            self._description, self._rooflines = report.description, report.rooflines
        demand, node = hire.demand, self._census.nodes.get(hire.place or "")
        if not node or (demand.judges and report.hardware != self.hardware):
            self._census.bar(hire.place or "", f"It has {report.hardware}, and the run is on {self.hardware}.")
            return self._dismiss(hire)
        for text in {f"{node.name}: {each}" for each in report.warnings} - self._warned:
            self._warned.add(text)
            self._note(text)
        hire.worker = Worker(node.name, hire.actor.call, demand.builds, demand.judges, self._clock == "cpu")
        self._dispatcher.add(hire.worker)
        if demand.judges:
            count = sum(bool(each.worker and each.demand.judges) for each in self._hires)
            self._note(f"Evaluator {count} of {self._census.evaluators().count} is ready, on {node.name}.")

    def _lose(self, hire: Hire, cause: str) -> None:
        self._dismiss(hire)
        worker, key = hire.worker, hire.place or ""
        if worker:
            again = " What it was doing is tried again." * bool(worker.errands)
            self._note(f"A worker on {worker.name} was lost. {cause}{again}")
        self._failures[key] = 0 if worker and (worker.finished or worker.is_proven) else self._failures[key] + 1
        if self._failures[key] >= MOST_FAILURES:
            if not key and not self._is_open:
                raise RunError(f"Ray cannot start a worker. {cause}")
            self._census.bar(key, f"It lost {MOST_FAILURES} workers in a row. {cause}")

    def _dismiss(self, hire: Hire) -> None:
        self._hires = [each for each in self._hires if each is not hire]
        hire.actor.end()

    def _dismiss_all(self) -> None:
        for hire in list(self._hires):
            self._dismiss(hire)


def _wait_until(is_done: Callable[[], bool]) -> None:
    while not is_done():
        time.sleep(FIRST_PAUSE)
