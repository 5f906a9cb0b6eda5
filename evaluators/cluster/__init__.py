"""Where evaluations run. The search sees only the `interface`.

local, on_ray     the two clusters. Each starts a `service` for every device and for spare cores
dispatcher        which service takes which of the `requests`, and what happens when one is lost
service_process   a service for one of this machine's GPUs
resources, nodes  which of a Ray cluster's nodes suit a run, and `actors` on them
connection        joining a Ray cluster, or starting a `private_ray`
"""

from ...conf import Config
from ...tasks import TaskSpec
from .interface import Cluster, Note

__all__ = ["Cluster", "Note", "open_cluster"]


def open_cluster(spec: TaskSpec, config: Config, note: Note) -> Cluster:
    """It returns once a device is ready for the task. Raises UsageError and RunError."""
    if config.cluster.kind == "ray":
        from .on_ray import RayCluster

        return RayCluster(spec, config, note)
    from .local import LocalCluster

    return LocalCluster(spec, config, note)
