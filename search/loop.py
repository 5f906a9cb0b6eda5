"""The steady-state loop. It only coordinates: model calls, builds and timings overlap, with no generations."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..archive import Call, Candidate, Proposal, Store
from ..archive.grid import Grid
from ..evaluators import Evaluation, Job
from ..evaluators.cluster import Cluster
from ..mutators.llm import Llm
from .budget import Budget
from .selection import Selection

EXHAUSTED = "every structure and setting of the elites has been tried"


class Listener(Protocol):
    def note(self, text: str) -> None: ...

    def stage(self, text: str) -> None: ...

    def evaluated(self, candidate: Candidate, took_cell: bool, grid: Grid, budget: Budget) -> None: ...


@dataclass
class Loop:
    store: Store
    cluster: Cluster
    grid: Grid
    selection: Selection
    budget: Budget
    llm: Llm | None
    llm_concurrency: int
    listener: Listener

    def __post_init__(self) -> None:
        self._waiting = deque(self.store.pending())
        self._evaluating: dict[Future[Evaluation], Candidate] = {}
        self._calling: set[Future[tuple[Proposal, Call]]] = set()

    def search(self) -> str:
        """Run until a limit is reached or nothing is left to try, and say which."""
        while True:
            self._fill()
            if not self._evaluating and (not self._calling or self.budget.is_out_of_time):
                return self.budget.reached() or EXHAUSTED
            busy: list[Future[Any]] = [*self._evaluating, *self._calling]
            done = wait(busy, timeout=1, return_when=FIRST_COMPLETED).done
            for future in sorted((each for each in busy if each in done), key=lambda each: bool(each.exception())):
                if future in self._calling:
                    self._calling.remove(future)
                    self._replied(*future.result())
                else:
                    self._evaluated(self._evaluating.pop(future), future.result())

    def _fill(self) -> None:
        budget = self.budget
        while self._waiting and len(self._evaluating) < self.cluster.capacity:
            limit = budget.reached(len(self._evaluating))
            if limit in ("budget.evaluations", "budget.minutes"):  # A reply that is paid for is still evaluated.
                break
            self._submit(self._waiting.popleft())
        while not budget.reached(len(self._evaluating) + len(self._waiting), len(self._calling)):
            if self.llm and self._may_call():
                self._call(self.llm)
            elif proposal := self._local_proposal():
                self._submit(self.store.add_candidate(proposal))
            else:
                break

    def _may_call(self) -> bool:
        """The first call waits for a parent, and under a dollar budget the others for its price."""
        has_parent = len(self.grid) > 0 or (self.budget.evaluations > 0 and not self._evaluating)
        most = 1 if self.budget.limits.usd and not self.budget.calls else self.llm_concurrency
        return has_parent and len(self._calling) < most and len(self._waiting) < self.cluster.capacity

    def _local_proposal(self) -> Proposal | None:
        if len(self._evaluating) >= self.cluster.capacity:
            return None
        if self.llm and not self.selection.leaves_room_for_llm(self.budget.calls, self.budget.limits.evaluations):
            return None
        return self.selection.ask()

    def _call(self, llm: Llm) -> None:
        request = llm.ask(self.selection.parent_for_llm())
        self._calling.add(_in_background(lambda: llm.answer(request)))

    def _replied(self, proposal: Proposal, call: Call) -> None:
        twin = self.store.find(proposal.source)
        candidate = self.store.add_candidate(proposal, call)
        self.budget.calls += 1
        self.budget.usd += call.usd or 0.0
        if not proposal.source.strip():
            self._evaluated(candidate, Evaluation("rejected", "The reply holds no code."))
        elif twin is not None:
            self._evaluated(candidate, Evaluation("rejected", f"It is the same as candidate {twin}."))
        else:
            self._waiting.append(candidate)

    def _submit(self, candidate: Candidate) -> None:
        self._evaluating[self.cluster.submit(Job(self.store.source(candidate.id), self.grid.bars()))] = candidate

    def _evaluated(self, candidate: Candidate, evaluation: Evaluation) -> None:
        self.store.add_evaluation(candidate.id, evaluation, "search", self.budget.seconds)
        candidate = replace(candidate, evaluation=evaluation)
        self.budget.evaluations += 1
        self.listener.evaluated(candidate, self.selection.tell(candidate), self.grid, self.budget)


def _in_background(work: Callable[[], Any]) -> Future[Any]:
    """On a daemon thread: an executor's would keep the process alive until a slow model had answered."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:  # noqa: BLE001 - it is raised again in the loop
            future.set_exception(error)

    threading.Thread(target=run, name="llm", daemon=True).start()
    return future
