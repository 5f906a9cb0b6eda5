"""Keeping track of a Ray cluster's nodes as they come and go, and of the work that each is fit for."""

import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal

from ...conf import ClusterConfig, UsageError
from . import Note, nodes
from .actors import living_nodes, run_on
from .local import MOST_BUILDERS
from .nodes import Node, Survey

LONGEST_SURVEY = 120  # Seconds.
# What a run times on. With "nothing", GPU kernels are only built and checked.
Clock = Literal["cpu", "gpu", "nothing"]


@dataclass(frozen=True)
class Demand:
    """Actors of one kind that a run would like to have."""

    nodes: frozenset[str]
    count: int
    cpus: int
    gpus: int
    builds: int
    judges: int


class Census:
    def __init__(self, backend: str, clock: Clock, config: ClusterConfig, note: Note) -> None:
        self._backend, self._clock, self._config, self._note = backend, clock, config, note
        self._asked: dict[str, tuple[Future[Survey], float]] = {}
        self._barred: set[str] = set()
        self._model: Survey | None = None  # What the run's nodes have in common, once that is settled.
        self.nodes: dict[str, Node] = {}  # The living ones that have answered.

    def update(self) -> bool:
        """Whether every living node has answered."""
        living = {key: facts for key, facts in living_nodes().items() if any(facts[1:])}
        self.nodes = {key: node for key, node in self.nodes.items() if key in living}
        for key in [each for each in living if each not in self.nodes]:
            if key not in self._asked:
                self._asked[key] = run_on(key, nodes.survey, self._backend, living[key][1]), time.monotonic()
            answer, since = self._asked[key]
            if not answer.done() and time.monotonic() > since + LONGEST_SURVEY:
                self.nodes[key] = Node(key, living[key][0], 0, 0, Survey())
                self.bar(key, f"It did not say what it has within {LONGEST_SURVEY} s.")
            elif answer.done():
                survey = Survey(fault=f"It cannot run kernelqd: {error}.") if (error := answer.exception()) else None
                self.nodes[key] = node = Node(key, *living[key], survey or answer.result())
                if self._model:
                    self._admit(node, self._model)
        return len(self.nodes) == len(living)

    def settle(self) -> bool:
        """Whether there is a device. Raises UsageError if the nodes that are here at the start do not go together."""
        if not (devices := [each for each in self.nodes.values() if self._has_device(each)]):
            return False
        helpers = [each for each in self._usable() if self._clock == "gpu" and not each.gpus]
        self._model = nodes.require_alike(devices, helpers, self._clock != "nothing")
        for node in self.nodes.values():
            self._admit(node, self._model)
        return True

    def require_wanted_hardware(self) -> None:
        """A name that fits none of the cluster's devices is a mistake, and no reason to wait."""
        others = [each for each in self.nodes.values() if each.survey.hardware]
        if others and not any(map(self._has_device, others)):
            has = nodes.listed(nodes.by_hardware(others))
            raise UsageError(f"No device fits cluster.hardware={self._config.hardware}. The cluster has: {has}.")

    def bar(self, key: str, why: str) -> None:
        if key in self.nodes and key not in self._barred:
            self._barred.add(key)
            self._note(f"The node {self.nodes[key].name} is left out. {why}")

    def evaluators(self) -> Demand:
        assert self._model
        hardware = self._model.hardware
        fit = [each for each in self._usable() if self._has_device(each)]
        fit = [each for each in fit if self._clock == "nothing" or each.survey.hardware == hardware]
        cores = max((each.cpus for each in fit), default=1)
        builds = self._config.builders or min(MOST_BUILDERS, cores)
        if self._clock == "gpu":
            count, claim = sum(each.gpus for each in fit), (0, 1, 0, 1)
        elif self._clock == "cpu":  # A timing needs the whole node.
            count, claim = len(fit), (cores, 0, builds, 1)
        else:
            cores = min(cores, builds)
            count, claim = sum(each.cpus // cores for each in fit), (cores, 0, builds, builds)
        return Demand(frozenset(each.id for each in fit), min(count, self._config.devices or count), *claim)

    def builders(self) -> Demand:
        """For GPUs: up to one for each, on any node's cores but for one a GPU."""
        spare = {each.id: each.cpus - each.gpus for each in self._usable() if self._clock == "gpu"}
        cores = max(1, min(self._config.builders or MOST_BUILDERS, max(spare.values(), default=0)))
        fit = {key: count // cores for key, count in spare.items() if count >= cores}
        count = min(sum(fit.values()), self.evaluators().count)
        return Demand(frozenset(fit), count, cores, 0, self._config.builders or cores, 0)

    def _usable(self) -> list[Node]:
        return [each for each in self.nodes.values() if each.id not in self._barred]

    def _has_device(self, node: Node) -> bool:
        is_wanted = (self._config.hardware or "").lower() in node.survey.hardware.lower()
        return is_wanted and bool(node.gpus if self._clock == "gpu" else node.cpus)

    def _admit(self, node: Node, model: Survey) -> None:
        if why := nodes.misfit(node, model):
            self.bar(node.id, why)
        elif self._clock != "nothing" and self._has_device(node) and node.survey.hardware != model.hardware:
            self.bar(node.id, f"It has {node.survey.hardware}, and the run is on {model.hardware}.")
