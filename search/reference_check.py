"""Whether the reference itself passes as a candidate. If it does not, no verdict on another kernel means anything."""

from concurrent.futures import Future

from ..conf import RunError
from ..evaluators import Evaluation, Job
from ..evaluators.cluster import Cluster


class ReferenceCheck:
    """It is asked before a failure is stored and before an LLM is called.

    A new run evaluates the reference among its first seeds, and then that is the check. It holds for one process,
    since a run may be resumed anywhere.
    """

    def __init__(self, cluster: Cluster, source: str) -> None:
        self._cluster, self._source = cluster, source
        self._future: Future[Evaluation] | None = None

    def watch(self, future: Future[Evaluation]) -> None:
        """Take this evaluation of the reference for the check."""
        self._future = future

    def require(self) -> None:
        """Raises RunError if the reference fails. It waits for an evaluation, which no budget counts if it is extra."""
        if self._future is None or self._future.result().twin:
            self._future = self._cluster.submit(Job(self._source, "search"))
        if not (evaluation := self._future.result()).fitness:
            raise RunError(
                f"The reference itself fails as a candidate ({evaluation.status}), so no kernel can be judged here.\n"
                f"{evaluation.reason}"
            )
