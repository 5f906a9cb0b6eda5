"""The world model: a tree of strategies, each with the evidence that has been gathered for it."""

import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import asdict, replace
from operator import attrgetter
from typing import Any

from sqlite_utils import Database

from .corrections import Corrections
from .records import Author, Candidate, Strategy
from .rows import insert, parsed

NOISE = 0.02  # A smaller step up is no gain.


class Evidence:
    """A strategy's evaluated candidates. What it says does not depend on the order that they arrived in."""

    def __init__(self) -> None:
        self.candidates: list[Candidate] = []
        self.best: Candidate | None = None

    def tell(self, candidate: Candidate) -> None:
        bisect.insort(self.candidates, candidate, key=attrgetter("id"))
        self.best = max((told for told in self.candidates if told.fitness), key=attrgetter("fitness"), default=None)

    @property
    def measured(self) -> float | None:
        return self.best.fitness if self.best else None

    @property
    def attempts(self) -> list[Candidate]:
        """The settings that an LLM's kernel is tried at are part of its attempt."""
        return [candidate for candidate in self.candidates if "idea" not in candidate.genes]

    @property
    def stale(self) -> int:
        """Attempts since the last that gained. An agent decides by itself when to stop, so its own do not count."""
        record, gained = 0.0, 0
        for candidate in self.candidates:
            if candidate.fitness > record * (1 + NOISE):
                record, gained = candidate.fitness, max(gained, candidate.genes.get("idea", candidate.id))
        return sum(attempt.id > gained and "episode" not in attempt.genes for attempt in self.attempts)


class Plan:
    """Strategies are read from the store and written through to it. Evidence must be told."""

    def __init__(
        self, db: Database, candidates: Iterable[Candidate] = (), corrections: Corrections | None = None
    ) -> None:
        self._db = db
        self.strategies: dict[int, Strategy] = {}
        self.children: dict[int | None, list[int]] = defaultdict(list)
        self.evidence: dict[int, Evidence] = defaultdict(Evidence)
        self.unreviewed: set[int] = set()  # The LLM's strategies that have closed since it last saw the plan.
        self._by_author: dict[Author, list[int]] = defaultdict(list)
        self._live: dict[int, Strategy] = {}
        for row in db.table("strategies").rows_where(order_by="id"):
            self._index(corrections.of_strategy(_from_row(row)) if corrections else _from_row(row))
        for candidate in candidates:
            self.tell(candidate)

    def tell(self, candidate: Candidate) -> Strategy | None:
        """The strategy that it is evidence for, if any."""
        if not candidate.evaluation or (number := candidate.genes.get("strategy")) is None:
            return None
        self.evidence[number].tell(candidate)
        return self.strategies[number]

    def save(self, strategy: Strategy, **changes: Any) -> Strategy:
        """Add a strategy, or replace the one with its id."""
        strategy = replace(strategy, **changes)
        return self._index(replace(strategy, id=insert(self._db, "strategies", asdict(strategy))))

    def live(self, author: Author) -> list[Strategy]:
        return [strategy for strategy in self._live.values() if strategy.author == author]

    def lineage(self, strategy: Strategy) -> Iterator[Strategy]:
        """It, its parent, and so on up to its design family."""
        yield strategy
        while strategy.parent:
            yield (strategy := self.strategies[strategy.parent])

    def family(self, top: int) -> list[int]:
        """It, and all below it."""
        found = [top]
        for number in found:
            found += self.children[number]
        return found

    def newest(self, author: Author) -> Iterator[Strategy]:
        return (self.strategies[number] for number in reversed(self._by_author[author]))

    def walk(self, among: Collection[int] | None = None) -> Iterator[tuple[int, Strategy]]:
        """The strategies with their depths, each before its children. One whose parent is left out is at the top."""
        among = self.strategies.keys() if among is None else among
        stack = [(0, top) for top in sorted(among, reverse=True) if self.strategies[top].parent not in among]
        while stack:
            depth, number = stack.pop()
            yield depth, self.strategies[number]
            stack += [(depth + 1, child) for child in reversed(self.children[number]) if child in among]

    def _index(self, strategy: Strategy) -> Strategy:
        if strategy.id not in self.strategies:
            self.children[strategy.parent].append(strategy.id)
            self._by_author[strategy.author].append(strategy.id)
        self.strategies[strategy.id] = self._live[strategy.id] = strategy
        if not strategy.is_live:
            del self._live[strategy.id]
        is_news = strategy.author == "llm" and strategy.state == "closed" and not strategy.is_reviewed
        (self.unreviewed.add if is_news else self.unreviewed.discard)(strategy.id)
        return strategy


def _from_row(row: dict[str, Any]) -> Strategy:
    target = row["target"] and tuple(parsed(row["target"]))
    values = {"target": target, "recipe": parsed(row["recipe"]), "is_reviewed": bool(row["is_reviewed"])}
    return Strategy(**row | values)
