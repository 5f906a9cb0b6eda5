"""Writing one row, and reading its JSON."""

import json
import sqlite3
from typing import Any

from sqlite_utils import Database


def insert(db: Database, table: str, row: dict[str, Any]) -> int:
    """Gives the row's id. A row that has one replaces the row with that id."""
    row = {name: value for name, value in row.items() if name != "id" or value}
    query = f"INSERT OR REPLACE INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(query, list(map(_storable, row.values()))).lastrowid or 0


def parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError):
        raise sqlite3.DatabaseError("one of its records cannot be read") from None


def _storable(value: Any) -> Any:
    if isinstance(value, dict | tuple):
        return json.dumps(value)
    # A reply can hold half of a surrogate pair, which is not UTF-8.
    return value.encode(errors="replace").decode() if isinstance(value, str) else value
