"""Where evaluations run. The search sees only the Cluster protocol.

local        this machine
on_ray       a Ray cluster: the `census` says which of its `nodes` suit, and these get `actors` that run a `station`
dispatcher   which station does what, and what happens when one is lost
connection   joining a Ray cluster, or starting a private one under a `keeper`
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Protocol

from ...conf import Config
from ...tasks import TaskSpec
from ..results import Evaluation, Job, Roofline, SearchSpace

if TYPE_CHECKING:
    from ..backends.target import Target

Note = Callable[[str], None]  # Tells the user something, from any thread.


class Cluster(Protocol):
    target: "Target"  # That of any one of its devices.
    hardware: str

    @property
    def capacity(self) -> int:
        """How many jobs keep it busy. It may change as a run goes."""
        ...

    def submit(self, job: Job) -> Future[Evaluation]:
        """The future fails only for a fault of the machines, never for one of the kernel."""
        ...

    def search_space(self, source: str) -> SearchSpace: ...

    def describe_hardware(self) -> str: ...

    def rooflines(self) -> list[Roofline]: ...

    def close(self) -> None:
        """Ends every process, and abandons the jobs that are not done."""
        ...


def open_cluster(spec: TaskSpec, config: Config, note: Note) -> Cluster:
    """It returns once a device is ready for the task. Raises UsageError and RunError."""
    if config.cluster.kind == "ray":
        from .on_ray import RayCluster

        return RayCluster(spec, config, note)
    from ..backends import choose_targets
    from .local import LocalCluster, warnings_about

    targets = choose_targets(config.backend, config.arch, config.cluster.gpus)
    for text in warnings_about(targets):
        note(text)
    return LocalCluster(spec, config, targets)
