"""Ray's tasks and actors as plain futures, with errors in plain words."""

from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from typing import Any

import ray
from ray.exceptions import RayActorError, RayTaskError

from ...conf import RunError, UsageError
from .dispatcher import Gone

_NODE = "ray.io/node-id"


class Actor:
    """It starts once one of `nodes` has the resources that it claims, and ends with the driver at the latest."""

    def __init__(self, kind: type, nodes: Collection[str], claim: Mapping[str, int], threads: int) -> None:
        place = {"label_selector": {_NODE: f"in({','.join(sorted(nodes))})"}}
        self._handle: Any = ray.remote(kind).options(**claim, **place, max_concurrency=threads).remote()  # pyright: ignore

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        return _plain(getattr(self._handle, method).remote(*arguments))

    def end(self) -> None:
        ray.kill(self._handle)


def run_on(node: str, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    """In a process that ends afterwards, so that it keeps no hold on a GPU."""
    task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=1, label_selector={_NODE: node})(function)  # pyright: ignore
    return _plain(task.remote(*arguments))


def living_nodes() -> dict[str, tuple[str, int, int]]:
    """The name, cores and GPUs of each, by id."""
    found = {}
    for node in ray.nodes():
        if node["Alive"]:
            host, address, has = node["NodeManagerHostname"], node["NodeManagerAddress"], node["Resources"]
            found[node["NodeID"]] = f"{host} ({address})", int(has.get("CPU", 0)), int(has.get("GPU", 0))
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
        return Gone("Its process or its node has gone.")
    last_line = str(cause).strip().rpartition("\n")[2]
    return RunError(f"{type(cause).__name__}: {last_line[:300]}")
