"""How a run went: queries that only read, and leave its long texts on the disk."""

from dataclasses import dataclass

from sqlite_utils import Database

from ..evaluators import Evaluation
from .rows import parsed

_WITH_LATEST = "candidates c LEFT JOIN evaluations e ON e.id = (SELECT max(id) FROM evaluations WHERE candidate = c.id)"


@dataclass(frozen=True)
class Event:
    """An evaluation, without its details."""

    candidate: int
    purpose: str
    seconds: float  # How long the run had been going.
    fitness: float
    hardware: str


@dataclass(frozen=True)
class Bill:
    """One model's calls for one purpose."""

    model: str
    purpose: str
    calls: int
    unanswered: int  # Failed, cut off by a stop, or still in flight.
    prompt_tokens: int
    cached_tokens: int  # Among those.
    reply_tokens: int
    usd: float | None  # None if a price is unknown.


@dataclass(frozen=True)
class Yield:
    """What came of one mutator's candidates."""

    mutator: str
    candidates: int
    right: int


class History:
    def __init__(self, db: Database) -> None:
        self._db = db

    def events(self) -> list[Event]:
        query = "SELECT candidate, purpose, seconds, fitness, hardware FROM evaluations ORDER BY id"
        return [Event(*row) for row in self._db.execute(query).fetchall()]

    def refusals(self) -> dict[int, Evaluation]:
        """By candidate, for those whose latest evaluation refused them."""
        query = f"SELECT c.id, result FROM {_WITH_LATEST} WHERE NOT fitness ORDER BY c.id"
        return {number: Evaluation.from_dict(parsed(result)) for number, result in self._db.execute(query).fetchall()}

    def yields(self) -> list[Yield]:
        query = f"SELECT mutator, count(*), count(cell) FROM {_WITH_LATEST} GROUP BY 1 ORDER BY 2 DESC, 1"
        return [Yield(*row) for row in self._db.execute(query).fetchall()]

    def bills(self) -> list[Bill]:
        query = """
            SELECT model, purpose, count(*), sum(reply ISNULL), coalesce(sum(prompt_tokens), 0),
                coalesce(sum(cached_tokens), 0), coalesce(sum(reply_tokens), 0),
                CASE WHEN count(usd) = count(*) THEN total(usd) END
            FROM calls GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2
        """
        return [Bill(*row) for row in self._db.execute(query).fetchall()]

    def dollars_until(self) -> dict[int, float]:
        """For each call, what it and all that were started before it cost, as far as prices are known."""
        return dict(self._db.execute("SELECT id, total(usd) OVER (ORDER BY id) FROM calls").fetchall())
