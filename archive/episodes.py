"""The part of a store that concerns agents: their episodes, and every call of a tool."""

from dataclasses import replace
from typing import Any

from sqlite_utils import Database

from .records import Episode, ToolCall
from .rows import insert, parsed


class Episodes:
    def __init__(self, db: Database) -> None:
        self._db = db

    def save(self, episode: Episode, **changes: Any) -> Episode:
        """Add an episode, or replace the one with its id."""
        episode = replace(episode, **changes)
        return replace(episode, id=insert(self._db, "episodes", vars(episode)))

    def update(self, number: int, **changes: Any) -> Episode:
        return self.save(self.get(number), **changes)

    def get(self, number: int) -> Episode:
        return self._episodes("id = ?", number)[0]

    def all(self) -> list[Episode]:
        return self._episodes("true")

    def open_in(self, session: str) -> Episode | None:
        return next(iter(self._episodes("ending = '' AND json_extract(about, '$.session') = ?", session)), None)

    def save_call(self, call: ToolCall, **changes: Any) -> ToolCall:
        """Add a tool call, or replace the one with its id."""
        call = replace(call, **changes)
        return replace(call, id=insert(self._db, "tool_calls", vars(call)))

    def calls(self, episode: int) -> list[ToolCall]:
        return self._calls("episode = ?", episode)

    def find_call(self, key: str) -> ToolCall | None:
        """One from outside the run, whose key is unique."""
        return next(iter(self._calls("key = ? AND turn ISNULL", key)), None)

    def _episodes(self, where: str, *values: Any) -> list[Episode]:
        return list(map(_from_row, self._db.table("episodes").rows_where(where, values, "id")))

    def _calls(self, where: str, *values: Any) -> list[ToolCall]:
        rows = self._db.table("tool_calls").rows_where(where, values, "id")
        return [replace(ToolCall(**row), is_error=bool(row["is_error"])) for row in rows]


def _from_row(row: dict[str, Any]) -> Episode:
    numbers: dict[str, Any] = {name: tuple(parsed(row[name])) for name in ("candidates", "turns")}
    return Episode(**row | numbers | {"about": parsed(row["about"])})
