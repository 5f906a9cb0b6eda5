"""A model's guess at which waiting candidates are fastest, for as long as its guesses in this run beat chance."""

import itertools
import re
from collections import deque
from collections.abc import Callable

from ..archive import Call, Candidate, Store
from ..mutators.llm.mutator import Llm, Outcome
from ..mutators.llm.prompt import Shown, render
from ..mutators.llm.reply import answer_of

LEAST, MOST = 3, 8  # Candidates in a batch.
TRIAL_PAIRS = 9  # It is not judged on fewer.


class Ranking:
    def __init__(self, store: Store, llm: Llm, waiting: deque[Candidate]) -> None:
        self._store, self._llm, self._waiting = store, llm, waiting
        answered = store.transcript.replies("rank")
        self._orders = [_order_in(reply, about["batch"]) for _, about, reply in answered]
        self._asked = {number for _, about, _ in answered for number in about["batch"]}

    @property
    def beats_chance(self) -> bool:
        """By the pairs that it ordered, and that have been measured since. A reply with no order has all wrong."""
        verdicts = [False] * (LEAST * self._orders.count([]))
        for order in self._orders:
            measured = [found.fitness for found in map(self._store.candidate, order) if found.evaluation]
            verdicts += [first > second for first, second in itertools.combinations(measured, 2) if first != second]
        return len(verdicts) < TRIAL_PAIRS or 2 * sum(verdicts) > len(verdicts)

    def ask(self, choose_model: Callable[[], str]) -> Call | None:
        numbers = [candidate.id for candidate in self._waiting if candidate.id not in self._asked][:MOST]
        if len(numbers) < LEAST:
            return None
        self._asked.update(numbers)
        model = choose_model()
        batch = [Shown(self._store.candidate(number), self._store.source(number)) for number in numbers]
        context = {"setting": self._llm.setting, "baselines": self._llm.baselines, "batch": batch}
        prompt = self.beats_chance and render("rank", self._llm.models[model].room, **context)
        return Call("rank", model, prompt, {"batch": numbers}) if prompt else None

    def use(self, call: Call) -> Outcome:
        """Those of the batch that still wait change places among themselves."""
        self._orders.append(order := _order_in(call.reply or "", call.about["batch"]))
        waiting = self._waiting
        places = [place for place, candidate in enumerate(waiting) if candidate.id in order]
        ranked = sorted((waiting[place] for place in places), key=lambda candidate: order.index(candidate.id))
        for place, candidate in zip(places, ranked, strict=True):
            waiting[place] = candidate
        return Outcome()


def _order_in(reply: str, batch: list[int]) -> list[int]:
    line = answer_of(reply).upper().rpartition("RANKING")[2].strip(" *:\n").partition("\n")[0]
    order = [number for number in dict.fromkeys(map(int, re.findall(r"\d{1,9}", line))) if number in batch]
    return order if len(order) > 1 else []
