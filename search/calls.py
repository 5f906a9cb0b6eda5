"""The calls to LLMs that are in flight, and their place in the store and the budget."""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace

from ..archive import Call, Store
from ..mutators.llm.models import Conversation, tokens_in
from ..mutators.llm.mutator import Llm, Outcome
from .agent.episodes import Episodes
from .budget import Budget
from .planner.llm_author import LlmAuthor
from .ranking import Ranking


class Calls:
    def __init__(
        self,
        llm: Llm,
        llm_author: LlmAuthor | None,
        episodes: Episodes,
        ranking: Ranking | None,
        concurrency: int,
        store: Store,
        budget: Budget,
    ) -> None:
        self.llm, self._concurrency, self._transcript, self._budget = llm, concurrency, store.transcript, budget
        self._llm_author, self.episodes, self._ranking = llm_author, episodes, ranking
        self._dearest = store.transcript.dearest()
        self.in_flight: dict[Future[Call], Call] = {}

    @property
    def has_room(self) -> bool:
        """An episode keeps its place while its tools run."""
        others = sum("episode" not in call.about for call in self.in_flight.values())
        return others + len(self.episodes.open) < self._concurrency

    @property
    def has_answers(self) -> bool:
        return any(future.done() for future in self.in_flight)

    @property
    def candidates_to_come(self) -> int:
        return sum("order" in call.about for call in self.in_flight.values()) + len(self.episodes.open)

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
        match call.purpose:
            case "agent":
                return self.episodes.use(call)
            case "plan":
                return self._llm_author.use(call) if self._llm_author else Outcome()
            case "rank":
                return self._ranking.use(call) if self._ranking else Outcome()
        return self.llm.use(call)

    def start_turn(self) -> bool:
        """The next of an open episode."""
        return self.start(self.episodes.turns[0]) and bool(self.episodes.turns.popleft())

    def start_ranking(self, choose_model: Callable[[], str]) -> bool:
        call = self._ranking and self.has_room and self._ranking.ask(choose_model)
        return bool(call and self.start(call))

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
                sent = future, call, self.episodes.conversation(call) if call.purpose == "agent" else None
                # A daemon: an executor's thread would keep the process alive until a slow model had answered.
                threading.Thread(target=self._wait_for_reply, args=sent, name="llm", daemon=True).start()
        return self.in_flight

    def finish(self, future: Future[Call]) -> Call | None:
        """Store the call with its reply, and give it. None if it failed."""
        sent = self.in_flight.pop(future)
        if error := future.exception():
            self._save(replace(sent, error=str(error), usd=0.0), sent)
            return None
        return self._save(future.result(), sent)

    def _wait_for_reply(self, future: Future[Call], call: Call, conversation: Conversation | None) -> None:
        try:
            future.set_result(self.llm.models[call.model].send(call, conversation))
        except Exception as error:  # noqa: BLE001 - it is raised again in the loop
            future.set_exception(error)

    def _save(self, call: Call, earlier: Call | None = None) -> Call:
        call, spending = self._transcript.save(call), self._budget.spending.counting(call)
        self._budget.spending = spending.counting(earlier, -1) if earlier else spending
        if call.reply is not None and call.usd is not None:
            self._dearest[call.model] = max(call.usd, self._dearest.get(call.model, 0.0))
        return call
