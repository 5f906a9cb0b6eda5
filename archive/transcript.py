"""The part of a store that concerns LLMs: every call, and every variant of the guidance."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlite_utils import Database

from .records import Call, Variant
from .rows import insert, parsed


@dataclass(frozen=True)
class Spending:
    calls: int
    unpriced: int  # Calls whose price is unknown.
    known_usd: float
    prompt_tokens: int
    reply_tokens: int
    new_tokens: int  # All but the cached.

    @property
    def usd(self) -> float | None:
        return None if self.unpriced else self.known_usd

    def counting(self, call: Call, times: int = 1) -> "Spending":
        """With one call more, or with one fewer."""
        more = 1, call.usd is None, call.usd or 0.0, call.prompt_tokens or 0, call.reply_tokens or 0
        pairs = zip(vars(self).values(), (*more, call.new_tokens), strict=True)
        return Spending(*(total + times * amount for total, amount in pairs))


class Transcript:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, call: Call) -> Call:
        """Add a call, or replace the one with its id."""
        return replace(call, id=insert(self._db, "calls", vars(call) | {"is_used": False}))

    def mark_used(self, call: Call) -> None:
        self._db.execute("UPDATE calls SET is_used = 1 WHERE id = ?", [call.id])

    def call(self, number: int) -> Call:
        return self._calls("id = ?", number)[0]

    def calls(self) -> list[Call]:
        return self._calls("true")

    def replies(self, purpose: str) -> list[tuple[int, dict[str, Any], str]]:
        """Each answered call's id, what it was about, and its reply. The prompts of a long run would fill memory."""
        query = "SELECT id, about, reply FROM calls WHERE purpose = ? AND reply NOTNULL ORDER BY id"
        return [(number, parsed(about), reply) for number, about, reply in self._db.execute(query, [purpose])]

    def unused(self) -> list[Call]:
        """Those whose reply arrived just before the run stopped."""
        return self._calls("NOT is_used AND reply NOTNULL")

    def dearest(self) -> dict[str, float]:
        """For each model with a price, the highest cost of a call that it has answered."""
        return dict(
            self._db.execute("SELECT model, max(usd) FROM calls WHERE reply NOTNULL AND usd NOTNULL GROUP BY 1")
        )

    def spending(self) -> Spending:
        query = """
            SELECT count(*), count(usd), total(usd), total(prompt_tokens), total(reply_tokens), total(cached_tokens)
            FROM calls
        """
        calls, priced, usd, prompt, reply, cached = self._db.execute(query).fetchone()
        return Spending(calls, calls - priced, usd, int(prompt), int(reply), int(prompt + reply - cached))

    def add_variant(self, variant: Variant) -> Variant:
        return replace(variant, id=insert(self._db, "prompts", asdict(variant)))

    def variants(self) -> list[Variant]:
        rows = self._db.execute("SELECT parent, note, sections, id FROM prompts ORDER BY id")
        return [Variant(parent, note, parsed(sections), number) for parent, note, sections, number in rows]

    def _calls(self, where: str, *values: Any) -> list[Call]:
        rows = self._db.table("calls").rows_where(where, values, "id", ", ".join(Call.__annotations__))
        return list(map(_from_row, rows))


def _from_row(row: dict[str, Any]) -> Call:
    values: dict[str, Any] = {"about": parsed(row["about"]), "message": row["message"] and parsed(row["message"])}
    values["is_cut"] = bool(row["is_cut"])
    return Call(**row | values)
