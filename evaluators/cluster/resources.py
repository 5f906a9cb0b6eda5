"""Keeping track of a Ray cluster's nodes as they come and go, and of the work that each is fit for."""

import time
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Literal

from ...conf import ClusterConfig, UsageError
from . import nodes
from .actors import living_nodes, run_on
from .interface import Note
from .local import MOST_BUILDERS
from .nodes import Node, NodeInfo

LONGEST_INSPECTION = 120  # Seconds.
# What a run times on. With "nothing", GPU kernels are only built and checked.
TimedOn = Literal["cpu", "gpu", "nothing"]


@dataclass(frozen=True)
class Demand:
    """Actors of one kind that a run would like to have."""

    nodes: frozenset[str]
    count: int
    cpus: int
    gpus: int
    builds: int
    measurements: int


class ClusterResources:
    def __init__(self, backend: str, timed_on: TimedOn, config: ClusterConfig, note: Note) -> None:
        self._backend, self._timed_on, self._config, self._note = backend, timed_on, config, note
        self._asked: dict[str, tuple[Future[NodeInfo], float]] = {}
        self._left_out: set[str] = set()
        self._standard: NodeInfo | None = None  # What the run's nodes have in common, once that is settled.
        self.nodes: dict[str, Node] = {}  # The living ones that have answered.

    def update(self) -> bool:
        """Whether every living node has answered."""
        living = {key: facts for key, facts in living_nodes().items() if facts.cpus or facts.gpus}
        self.nodes = {key: node for key, node in self.nodes.items() if key in living}
        for key in [key for key in living if key not in self.nodes]:
            if key not in self._asked:
                self._asked[key] = run_on(key, nodes.inspect_node, self._backend, living[key].cpus), time.monotonic()
            answer, since = self._asked[key]
            if not answer.done() and time.monotonic() > since + LONGEST_INSPECTION:
                self.nodes[key] = Node(key, living[key].name, 0, 0, NodeInfo())
                self.leave_out(key, f"It did not say what it has within {LONGEST_INSPECTION} s.")
            elif answer.done():
                info = NodeInfo(fault=f"It cannot run kernelqd: {error}.") if (error := answer.exception()) else None
                self.nodes[key] = node = Node(key, *living[key], info or answer.result())
                if self._standard:
                    self._admit(node, self._standard)
        return len(self.nodes) == len(living)

    def choose_hardware(self) -> bool:
        """Whether there is a device. Raises UsageError if the nodes that are here at the start do not go together."""
        if not (devices := [node for node in self.nodes.values() if self._has_device(node)]):
            return False
        helpers = [node for node in self._usable() if self._timed_on == "gpu" and not node.gpus]
        self._standard = nodes.require_alike(devices, helpers, self._timed_on != "nothing")
        for node in self.nodes.values():
            self._admit(node, self._standard)
        return True

    def require_wanted_hardware(self) -> None:
        """A name that fits none of the cluster's devices is a mistake, and no reason to wait."""
        others = [node for node in self.nodes.values() if node.info.hardware]
        if others and not any(map(self._has_device, others)):
            has = nodes.listed(nodes.by_hardware(others))
            raise UsageError(f"No device fits cluster.hardware={self._config.hardware}. The cluster has: {has}.")

    def leave_out(self, key: str, why: str) -> None:
        if key in self.nodes and key not in self._left_out:
            self._left_out.add(key)
            self._note(f"The node {self.nodes[key].name} is left out. {why}")

    def evaluators(self) -> Demand:
        assert self._standard
        hardware = self._standard.hardware
        fit = [node for node in self._usable() if self._has_device(node)]
        fit = [node for node in fit if self._timed_on == "nothing" or node.info.hardware == hardware]
        cores = max((node.cpus for node in fit), default=1)
        builds = self._config.builders or min(MOST_BUILDERS, cores)
        if self._timed_on == "gpu":
            count, claim = sum(node.gpus for node in fit), (0, 1, 0, 1)
        elif self._timed_on == "cpu":  # A timing needs the whole node.
            count, claim = len(fit), (cores, 0, builds, 1)
        else:
            cores = min(cores, builds)
            count, claim = sum(node.cpus // cores for node in fit), (cores, 0, builds, builds)
        return Demand(frozenset(node.id for node in fit), min(count, self._config.devices or count), *claim)

    def builders(self) -> Demand:
        """For GPUs: up to one for each, on any node's cores but for one a GPU."""
        spare = {node.id: node.cpus - node.gpus for node in self._usable() if self._timed_on == "gpu"}
        cores = max(1, min(self._config.builders or MOST_BUILDERS, max(spare.values(), default=0)))
        fit = {key: count // cores for key, count in spare.items() if count >= cores}
        count = min(sum(fit.values()), self.evaluators().count)
        return Demand(frozenset(fit), count, cores, 0, self._config.builders or cores, 0)

    def least_threads(self, key: str) -> int:
        """A GPU's evaluator claims no cores, for which Ray would leave it one thread. It gets a share."""
        node = self.nodes.get(key)
        return max(1, node.cpus // node.gpus) if node and self._timed_on == "gpu" else 1

    def _usable(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.id not in self._left_out]

    def _has_device(self, node: Node) -> bool:
        is_wanted = (self._config.hardware or "").lower() in node.info.hardware.lower()
        return is_wanted and bool(node.gpus if self._timed_on == "gpu" else node.cpus)

    def _admit(self, node: Node, standard: NodeInfo) -> None:
        if why := nodes.mismatch(node, standard):
            self.leave_out(node.id, why)
        elif self._timed_on != "nothing" and self._has_device(node) and node.info.hardware != standard.hardware:
            self.leave_out(node.id, f"It has {node.info.hardware}, and the run is on {standard.hardware}.")
