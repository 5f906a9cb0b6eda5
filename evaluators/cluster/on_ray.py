"""A Ray cluster: this hires a station for each device and for spare cores, and replaces those that are lost."""

import contextlib
import queue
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
from .station import Report, Station

if TYPE_CHECKING:
    from .actors import Actor
    from .census import Demand

FIRST_PAUSE, PAUSE = 0.1, 1.0  # Seconds between looks at the cluster, before the first device is ready and after.
SILENCE = 5.0  # Seconds of waiting for a device, after which the user is told.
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
        self._closing = threading.Event()
        with contextlib.ExitStack() as stack:
            stack.enter_context(connected(config.cluster))
            stack.callback(self._dismiss_all)
            self._take_census()
            self._wait_until(lambda: self._tend() and self._is_open)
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

        config, self._lacks, self._waiting_since = self._config, "no node with cores or GPUs", None
        self._wait_until(lambda: self._has_hope(any(any(facts[1:]) for facts in living_nodes().values())))
        has_gpus = config.cluster.gpus != [] and any(gpus for _, _, gpus in living_nodes().values())
        self._backend = config.backend or ("triton" if config.arch or has_gpus else "cpp")
        if self._backend == "cpp" and not config.backend and config.cluster.address:
            self._note("The cluster has no GPU now, so the run is for its CPUs. To wait for one, set backend=triton.")
        self._kind: Kind = backend_class(self._backend).kind
        if self._kind == "cpu":
            self._clock, self._lacks = "cpu", "no node that is free to time on"
        elif has_gpus or (config.cluster.address and config.cluster.gpus != []):
            self._clock, self._lacks = "gpu", "no free GPU that fits (cluster.gpus=[] builds and checks without one)"
        else:
            self._clock, self._lacks = "nothing", "no free cores"
        self._census = census = Census(self._backend, self._clock, config.cluster, self._note)

        def is_settled() -> bool:
            if not census.update():
                return False
            census.require_wanted_hardware()
            return self._has_hope(census.settle())

        self._wait_until(is_settled)

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            time.sleep(FIRST_PAUSE)

    def _has_hope(self, has_device: bool) -> bool:
        """Gives its argument back. Raises RunError once that has been false for too long."""
        patience, now = self._config.cluster.patience, time.monotonic()
        if has_device or self._waiting_since is None:
            self._waiting_since, self._has_said = None if has_device else now, False
        elif now > self._waiting_since + patience:
            raise RunError(f"The cluster has {self._lacks}, and got none within cluster.patience, {patience:g} s.")
        elif now > self._waiting_since + SILENCE and not self._has_said:
            self._note(f"The cluster has {self._lacks}. Waiting for up to {patience:g} s.")
            self._has_said = True
        return has_device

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
        return self._has_hope(any(each.place and each.demand.judges for each in self._hires))

    def _hire(self, demand: "Demand") -> None:
        from .actors import Actor

        alike = [each for each in self._hires if bool(each.demand.judges) == bool(demand.judges)]
        for hire in [each for each in alike if not each.node.done() and each.demand.nodes != demand.nodes]:
            self._dismiss(hire)  # It waits for other nodes than those that there now are.
            alike.remove(hire)
        claim = {"num_cpus": demand.cpus, "num_gpus": demand.gpus}
        counted = [
            each for each in alike if not each.place or each.place in demand.nodes
        ]  # Some may be on barred ones.
        room = min(
            demand.count - len(counted), (self._config.cluster.devices or demand.count + len(alike)) - len(alike)
        )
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
