"""The steady-state loop. It only coordinates: model calls, builds and timings overlap, with no generations."""

import contextlib
import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Any, Protocol

from ..archive import Call, Candidate, Proposal, Store
from ..archive.grid import Grid
from ..conf import RunError
from ..evaluators import Evaluation, Job, SettingResult, Sweep
from ..evaluators.cluster import Cluster
from ..mutators.llm.order import Order
from ..mutators.tuner import SweepProposal
from .budget import Budget
from .calls import Calls
from .finalists import finalists
from .reference_check import ReferenceCheck
from .selection import Selection

EXHAUSTED = "every structure and setting of the elites has been tried"
LONGEST_ROUND = 0.05  # Seconds.


class Listener(Protocol):
    def note(self, text: str) -> None: ...

    def stage(self, text: str) -> None: ...

    def evaluated(self, candidate: Candidate, took_cell: bool, grid: Grid, budget: Budget) -> None: ...


class Loop:
    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        selection: Selection,
        budget: Budget,
        calls: Calls | None,
        listener: Listener,
        reference: ReferenceCheck | None = None,
    ) -> None:
        self._store, self._cluster, self._selection = store, cluster, selection
        self._budget, self._calls, self._listener = budget, calls, listener
        self._reference, self._has_warned_of_load = reference, False
        self._waiting = deque(store.pending())
        self._evaluating: dict[Future[Any], Candidate | SweepProposal] = {}  # A sweep stands for its best setting.
        self._orders: deque[Order | Call] = deque()  # Decided on, and waiting for room or money.
        self._programs = store.programs()
        self._replies = store.transcript.unused() if calls else []  # Stored, and still to be used.
        self._news: list[tuple[Candidate, bool]] = []  # For the listener, once they are committed.
        self._is_settled = bool(budget.reached())  # A run that cannot go on keeps its plan as it is.
        for candidate in store.comparable():
            self._tell(candidate)

    def search(self) -> str:
        """Run until a limit is reached or nothing is left to try, and say which.

        A round has two commits, however much it does: one for all that has arrived, and one for what follows from it.
        """
        while True:
            with self._committing():
                self._go_on()
            calling = self._calls.send() if self._calls else {}
            if not self._evaluating and (not calling or self._budget.is_out_of_time):
                return self._budget.reached() or EXHAUSTED
            busy: list[Future[Any]] = [*self._evaluating, *calling]
            done = wait(busy, timeout=1, return_when=FIRST_COMPLETED).done
            with self._committing():
                failures = [failure for future in busy if future in done and (failure := self._take_in(future))]
            if failures:
                raise failures[0]

    @contextlib.contextmanager
    def _committing(self) -> Generator[None]:
        with self._store.atomic():
            yield
        for candidate, took_cell in self._news:
            self._listener.evaluated(candidate, took_cell, self._selection.grid, self._budget)
            if candidate.load_warning and not self._has_warned_of_load:
                self._listener.note(candidate.load_warning)
                self._has_warned_of_load = True
        self._news.clear()

    def _take_in(self, future: Future[Any]) -> BaseException | None:
        """A failure is given back, so that all else that has arrived is stored before it ends the run."""
        if self._calls and future in self._calls.in_flight:
            self._replies += filter(None, [self._calls.finish(future)])
        elif not future.exception():
            if isinstance(done := self._evaluating.pop(future), SweepProposal):
                self._swept(done, future.result())
                return None
            try:
                if not (evaluation := future.result()).fitness and not evaluation.twin:
                    self._require_reference()
            except RunError as error:
                return error  # The candidate stays pending, for a resume.
            self._evaluated(done, evaluation)
        return future.exception()

    def _require_reference(self) -> None:
        if self._reference:
            self._reference.require()

    def _go_on(self) -> None:
        while self._replies:
            self._use(self._replies.pop(0))
        if not self._is_settled:
            self._selection.settle()
            self._is_settled = True
        # A reply is paid for, so it does not wait for many choices before it is stored.
        deadline = time.monotonic() + LONGEST_ROUND
        while self._step() and not (time.monotonic() > deadline and self._calls and self._calls.has_answers):
            pass

    def _step(self) -> bool:
        """Start one thing, if anything can be started."""
        budget, calls = self._budget, self._calls
        has_room = len(self._evaluating) < self._cluster.capacity
        if self._waiting:  # These are paid for, so only a want of evaluations or time holds them back.
            if can_go := has_room and budget.has_evaluations(len(self._evaluating)):
                self._submit(self._waiting.popleft())
            return can_go
        budget.next_usd = 0.0
        if budget.reached(len(self._evaluating) + (calls.candidates_to_come if calls else 0)):
            return False
        if calls and calls.has_room and self._orders:
            first = self._orders[0]
            self._orders[0] = call = first if isinstance(first, Call) else calls.llm.ask(first)
            self._require_reference()
            return calls.start(call) and bool(self._orders.popleft())
        busy = self._busy()
        chosen = self._selection.ask_for_owed(busy) if has_room else None
        if not chosen and calls and self._selection.is_opening and self._evaluating:
            return False  # An LLM starts from what the opening has shown.
        if not chosen and calls and not self._orders:
            chosen = calls.ask_for_advice(self._selection.choose_model())
        # While an order waits for the LLM, other mutators do not spend the evaluations that were meant for it.
        if not chosen and has_room and not (self._orders and budget.limits.evaluations):
            chosen = self._selection.ask(busy, bool(calls) and not self._orders, bool(calls and calls.is_planning))
        if isinstance(chosen, SweepProposal):
            self._selection.tuner.start(chosen)
            self._evaluating[self._cluster.sweep(Sweep(tuple(map(chosen.file.at, chosen.settings))))] = chosen
        elif isinstance(chosen, Proposal):
            self._submit(self._store.add_candidate(chosen))
        elif chosen:
            self._orders.append(chosen)
        return chosen is not None

    def _busy(self) -> list[int | None]:
        """The strategy of each candidate that is ordered, being written or being evaluated."""
        asked = [*self._orders, *(self._calls.in_flight.values() if self._calls else ())]
        orders = [vars(one) if isinstance(one, Order) else one.about.get("order") for one in asked]
        return [
            about.get("strategy") for about in (*filter(None, orders), *(c.genes for c in self._evaluating.values()))
        ]

    def _use(self, call: Call) -> None:
        assert self._calls
        outcome = self._calls.use(call)
        self._store.transcript.mark_used(call)
        if outcome.then and outcome.then.model in self._calls.llm.models:
            self._orders.appendleft(outcome.then)
        if not (proposal := outcome.proposal):
            return
        twin = self._store.find(proposal.source)
        candidate = self._store.add_candidate(proposal)
        if outcome.fault:
            self._evaluated(candidate, Evaluation("rejected", outcome.fault))
        elif twin:
            self._evaluated(candidate, Evaluation("rejected", f"It is the same as candidate {twin}.", twin=twin))
        else:
            self._waiting.append(candidate)

    def _submit(self, candidate: Candidate) -> None:
        def find_duplicate(program: str) -> int | None:
            first = self._programs.setdefault(program, candidate.id)
            return first if first != candidate.id else None

        job = Job(
            self._store.source(candidate.id), "search", self._selection.grid.thresholds(), candidate.mutator != "tuner"
        )
        self._evaluating[future := self._cluster.submit(job, find_duplicate)] = candidate
        if self._reference and self._store.is_reference(candidate.id):
            self._reference.watch(future)

    def _swept(self, sweep: SweepProposal, results: list[SettingResult]) -> None:
        self._selection.tuner.finish(sweep, results)
        promised = len(self._waiting) + (self._calls.candidates_to_come if self._calls else 0)
        for place, proposal in enumerate(finalists(sweep, results, self._selection.leaders)):
            has_budget = not place or self._budget.has_evaluations(len(self._evaluating) + promised)
            if has_budget and self._store.find(proposal.source) is None:
                self._submit(self._store.add_candidate(proposal))

    def _evaluated(self, candidate: Candidate, evaluation: Evaluation) -> None:
        purpose = "duplicate" if evaluation.twin else "search"
        evaluation = self._store.add_evaluation(candidate.id, evaluation, purpose, self._budget.seconds)
        self._budget.evaluations += not evaluation.twin
        candidate, self._is_settled = replace(candidate, evaluation=evaluation), False
        self._news.append((candidate, self._tell(candidate)))

    def _tell(self, candidate: Candidate) -> bool:
        if self._calls:
            self._calls.llm.tell(candidate)
        return self._selection.tell(candidate)
