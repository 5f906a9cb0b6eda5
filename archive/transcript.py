"""The part of a store that concerns LLMs: every call, and every variant of the guidance."""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlite_utils import Database

from .records import Call, Variant
from .rows import insert


@dataclass(frozen=True)
class Spending:
    calls: int
    usd: float | None  # None if the price of any call is unknown.
    known_usd: float
    prompt_tokens: int
    reply_tokens: int


class Transcript:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, call: Call, is_used: bool = False) -> Call:
        """Add a call, or replace the one with its id."""
        with self._db.atomic():
            return replace(call, id=insert(self._db, "calls", asdict(call) | {"is_used": is_used}))

    def call(self, number: int) -> Call:
        return self._calls("id = ?", number)[0]

    def calls(self, purpose: str | None = None) -> list[Call]:
        return self._calls("purpose = ?", purpose) if purpose else self._calls("true")

    def unused(self) -> list[Call]:
        """Those whose reply arrived just before the run stopped."""
        return self._calls("reply IS NOT NULL AND NOT is_used")

    def dearest(self, model: str) -> float | None:
        """The highest cost of a call that this model has answered."""
        return self._db.execute("SELECT max(usd) FROM calls WHERE model = ? AND reply IS NOT NULL", [model]).fetchone()[
            0
        ]

    def spending(self) -> Spending:
        query = "SELECT count(*), count(usd), total(usd), total(prompt_tokens), total(reply_tokens) FROM calls"
        calls, priced, usd, prompt_tokens, reply_tokens = self._db.execute(query).fetchone()
        return Spending(calls, usd if priced == calls else None, usd, int(prompt_tokens), int(reply_tokens))

    def add_variant(self, variant: Variant) -> Variant:
        with self._db.atomic():
            return replace(variant, id=insert(self._db, "prompts", asdict(variant)))

    def variants(self) -> list[Variant]:
        rows = self._db.execute("SELECT parent, note, sections, id FROM prompts ORDER BY id")
        return [Variant(parent, note, json.loads(sections), number) for parent, note, sections, number in rows]

    def _calls(self, where: str, *values: Any) -> list[Call]:
        rows = self._db.table("calls").rows_where(where, values, "id", ", ".join(Call.__annotations__))
        return [Call(**row | {"about": json.loads(row["about"]), "is_cut": bool(row["is_cut"])}) for row in rows]
