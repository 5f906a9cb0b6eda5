"""Ray's tasks and actors as plain futures, with errors in plain words."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any, Literal, TypeVar

import ray
from ray.exceptions import RayActorError, RayTaskError

from ...conf import RunError, UsageError
from .dispatcher import ServiceDied
from .nodes import Resources
from .requests import Request

T = TypeVar("T")

_NODE = "ray.io/node-id"


class Actor:
    """It starts once one of `nodes` has the resources that it claims, and ends with the driver at the latest."""

    def __init__(self, kind: type, nodes: Collection[str], claim: Mapping[str, int], threads: int) -> None:
        place = {"label_selector": {_NODE: f"in({','.join(sorted(nodes))})"}}
        self._handle: Any = ray.remote(kind).options(**claim, **place, max_concurrency=threads).remote()  # pyright: ignore

    def call(self, request: Request[T]) -> Future[T]:
        return _plain(self._handle.handle.remote(request))

    def kill(self) -> None:
        ray.kill(self._handle)


class AutoscalerRequest:
    """Pending tasks, which an autoscaler starts nodes for.

    Actors cannot do that, since they name their nodes. `request_resources` would replace other programs' requests, and
    outlive a driver that is killed.
    """

    def __init__(self, count: int) -> None:
        self._count, self._tasks = count, list[Any]()

    def ask_for(self, resource: Literal["CPU", "GPU"]) -> None:
        if not self._tasks:
            task: Any = ray.remote(num_cpus=int(resource == "CPU"), num_gpus=int(resource == "GPU"))(lambda: None)
            self._tasks = [task.remote() for _ in range(self._count)]

    def close(self) -> None:
        while self._tasks:
            ray.cancel(self._tasks.pop())


def run_on(node: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """In a process that ends afterwards, so that it keeps no hold on a GPU."""
    task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=1, label_selector={_NODE: node})(function)  # pyright: ignore
    return _plain(task.remote(*arguments))


def living_nodes() -> dict[str, Resources]:
    """By id."""
    found = {}
    for node in ray.nodes():
        if node["Alive"]:
            host, address, has = node["NodeManagerHostname"], node["NodeManagerAddress"], node["Resources"]
            found[node["NodeID"]] = Resources(f"{host} ({address})", int(has.get("CPU", 0)), int(has.get("GPU", 0)))
    return found


def _plain(reference: Any) -> Future[Any]:
    future: Future[Any] = Future()

    def done(answer: Future[Any]) -> None:
        if error := answer.exception():
            future.set_exception(_in_plain_words(error))
        else:
            future.set_result(answer.result())

    reference.future().add_done_callback(done)
    return future


def _in_plain_words(error: BaseException) -> Exception:
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, UsageError | RunError):
        return cause
    if isinstance(cause, RayActorError) and not getattr(cause, "actor_init_failed", False):
        return ServiceDied("Its process or its node has gone.")
    last_line = str(cause).strip().rpartition("\n")[2]
    return RunError(f"{type(cause).__name__}: {last_line[:300]}")
