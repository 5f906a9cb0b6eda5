"""The calls to LLMs that are in flight, and their place in the store and the budget."""

import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import replace

from ..archive import Call, Store
from ..mutators.llm.models import tokens_in
from ..mutators.llm.mutator import Llm, Outcome
from .budget import Budget
from .planner.llm_author import LlmAuthor


class Calls:
    def __init__(self, llm: Llm, llm_author: LlmAuthor | None, concurrency: int, store: Store, budget: Budget) -> None:
        self.llm, self._concurrency, self._transcript, self._budget = llm, concurrency, store.transcript, budget
        self._llm_author, self._dearest = llm_author, store.transcript.dearest()
        self.in_flight: dict[Future[Call], Call] = {}

    @property
    def has_room(self) -> bool:
        return len(self.in_flight) < self._concurrency

    @property
    def has_answers(self) -> bool:
        return any(future.done() for future in self.in_flight)

    @property
    def candidates_to_come(self) -> int:
        return sum(call.purpose in ("mutate", "judge") for call in self.in_flight.values())

    @property
    def is_planning(self) -> bool:
        return any(call.purpose == "plan" for call in self.in_flight.values())

    def ask_for_advice(self, model: str) -> Call | None:
        """A call for a plan or for new guidance, if one is due."""
        limit = self._budget.limits.evaluations
        left = limit and limit - self._budget.evaluations
        plan = self._llm_author.ask(model, left) if self._llm_author and not self.is_planning else None
        return plan or self.llm.ask_for_guidance(model)

    def use(self, call: Call) -> Outcome:
        if call.purpose != "plan":
            return self.llm.use(call)
        return self._llm_author.use(call) if self._llm_author else Outcome()

    def start(self, call: Call) -> bool:
        """Whether it is to be sent. A call is expected to cost as much as its model's dearest so far.

        A model's first call is priced by its prompt alone, so under a dollar budget no other starts beside it.
        """
        model, budget = self.llm.models[call.model], self._budget
        dearest = self._dearest.get(call.model)
        usd = model.cost(tokens_in(call.prompt), 0) if dearest is None else dearest
        if budget.limits.usd is not None:
            budget.next_usd = usd or 0.0
            is_unpriced = any(other.model not in self._dearest for other in self.in_flight.values())
            if is_unpriced or budget.spending.known_usd + budget.next_usd > budget.limits.usd:
                return False
            budget.next_usd = 0.0
        self.in_flight[Future()] = self._save(replace(call, usd=usd))
        return True

    def send(self) -> Mapping[Future[Call], Call]:
        """Once the calls that were started are committed, so that none is paid for unrecorded. Gives all in flight."""
        for future, call in self.in_flight.items():
            if not (future.running() or future.done()) and future.set_running_or_notify_cancel():
                # A daemon: an executor's thread would keep the process alive until a slow model had answered.
                threading.Thread(target=self._wait_for_reply, args=[future, call], name="llm", daemon=True).start()
        return self.in_flight

    def finish(self, future: Future[Call]) -> Call | None:
        """Store the call with its reply, and give it. None if it failed."""
        sent = self.in_flight.pop(future)
        if error := future.exception():
            self._save(replace(sent, error=str(error), usd=0.0), sent)
            return None
        return self._save(future.result(), sent)

    def _wait_for_reply(self, future: Future[Call], call: Call) -> None:
        try:
            future.set_result(self.llm.models[call.model].send(call))
        except Exception as error:  # noqa: BLE001 - it is raised again in the loop
            future.set_exception(error)

    def _save(self, call: Call, earlier: Call | None = None) -> Call:
        call, spending = self._transcript.save(call), self._budget.spending.counting(call)
        self._budget.spending = spending.counting(earlier, -1) if earlier else spending
        if call.reply is not None and call.usd is not None:
            self._dearest[call.model] = max(call.usd, self._dearest.get(call.model, 0.0))
        return call
