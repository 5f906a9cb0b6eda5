"""What strategies paid in earlier runs. It is one SQLite file, which several runs may use at once."""

import contextlib
import os
import sqlite3
from collections.abc import Generator, Iterable
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from ..conf import UsageError

APPLICATION_ID, FORMAT = 0x6B71646D, 1
PATIENCE = 3.0  # Seconds to wait for another run's write.
MOST_RECALLED, MOST_EXAMPLES = 300, 1000
# What is left of a lesson's weight where the situation differs in this.
UNLIKE = {"operator": 0.3, "bottleneck": 0.1, "hardware": 0.5}


@dataclass(frozen=True)
class Situation:
    operator: str
    bottleneck: str
    hardware: str
    backend: str


@dataclass(frozen=True)
class Lesson:
    """How one strategy of one run ended."""

    run: str
    strategy: int
    task: str
    operator: str
    bottleneck: str
    hardware: str
    backend: str
    move: str  # Synthesis's name for it. Empty for an LLM's strategy.
    title: str
    text: str
    gain: float | None  # Its speed over that of the kernel that it started from. None if no attempt was right.


@dataclass(frozen=True)
class Example:
    """A run's confirmed winner, if a model or a person wrote it."""

    run: str
    task: str
    operator: str
    hardware: str
    backend: str
    calls: str  # The names of what its reference calls, with spaces between.
    speedup: float  # Over eager.
    source: str


_EXAMPLES = "run TEXT PRIMARY KEY, task, operator, hardware, backend, calls, speedup REAL, source"
_COLUMNS = [column.name for column in fields(Lesson)]
_TYPES = {"strategy": "INTEGER NOT NULL", "gain": "REAL CHECK (gain > 0)"}
_TABLE = ", ".join(f"{name} {_TYPES.get(name, 'TEXT NOT NULL')}" for name in _COLUMNS)


class Memory:
    """Each method raises UsageError for a file that cannot be used, and leaves it as it is."""

    def __init__(self, file: str | None = None) -> None:
        data = Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share")
        self.file = Path(file or data / "kernelqd" / "memory.sqlite").expanduser()

    def lessons(self) -> list[Lesson]:
        return [Lesson(*row) for row in self._select("", "ORDER BY rowid")]

    def recall(self, situation: Situation) -> list[tuple[Lesson, float]]:
        """The lessons that bear most on `situation`, each with a weight of up to one."""
        weight = " * ".join(f"iif({name} = ?, 1, {left})" for name, left in UNLIKE.items())
        values = [*(getattr(situation, name) for name in UNLIKE), situation.backend]
        recalled = []
        for author in ("move = ''", "move != ''"):
            rest = f"WHERE backend = ? AND {author} ORDER BY weight DESC, rowid DESC LIMIT {MOST_RECALLED}"
            recalled += [(Lesson(*row[:-1]), row[-1]) for row in self._select(f", {weight} AS weight", rest, *values)]
        return recalled

    def add(self, lessons: Iterable[Lesson], replacing: str | None = None) -> None:
        """A lesson replaces an earlier one of the same run and strategy. All those of the run `replacing` go."""
        if (rows := [astuple(lesson) for lesson in lessons]) or (replacing and self.file.exists()):
            with self._writing() as db:
                db.execute("DELETE FROM lessons WHERE run = ?", [replacing])
                db.executemany(f"INSERT OR REPLACE INTO lessons VALUES ({', '.join('?' * len(_COLUMNS))})", rows)

    def examples(self) -> list[Example]:
        """The newest first."""
        if not self.file.exists():
            return []
        with self._connected("BEGIN") as (db, _):
            has_table = db.execute("SELECT 1 FROM sqlite_master WHERE name = 'examples'").fetchone()
            return (
                [Example(*row) for row in db.execute("SELECT * FROM examples ORDER BY rowid DESC")] if has_table else []
            )

    def add_examples(self, examples: Iterable[Example]) -> None:
        """Each replaces that of the same run. The oldest go when there are too many."""
        if rows := list(map(astuple, examples)):
            with self._writing() as db:
                db.executemany("INSERT OR REPLACE INTO examples VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
                db.execute("DELETE FROM examples WHERE rowid <= (SELECT max(rowid) FROM examples) - ?", [MOST_EXAMPLES])

    def reset(self) -> None:
        if self.file.exists():
            with self._writing() as db:
                db.execute("DELETE FROM lessons")
                db.execute("DELETE FROM examples")

    def _select(self, more: str, rest: str, *values: str) -> list[tuple]:
        if not self.file.exists():
            return []
        with self._connected("BEGIN") as (db, is_new):
            query = f"SELECT {', '.join(_COLUMNS)}{more} FROM lessons {rest}"
            return [] if is_new else db.execute(query, values).fetchall()

    @contextlib.contextmanager
    def _writing(self) -> Generator[sqlite3.Connection]:
        with self._connected("BEGIN IMMEDIATE") as (db, is_new):
            if is_new:
                db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                db.execute(f"PRAGMA user_version = {FORMAT}")
                db.execute(f"CREATE TABLE lessons ({_TABLE}, PRIMARY KEY (run, strategy))")
            db.execute(f"CREATE TABLE IF NOT EXISTS examples ({_EXAMPLES})")
            yield db

    @contextlib.contextmanager
    def _connected(self, begin: str) -> Generator[tuple[sqlite3.Connection, bool]]:
        """One transaction, and whether the file is still empty."""
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self.file, PATIENCE, isolation_level=None)) as db:
                db.execute("PRAGMA secure_delete = ON")
                db.execute(begin)
                queries = ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
                application, version, tables = (db.execute(query).fetchone()[0] for query in queries)
                if tables and application != APPLICATION_ID:
                    raise sqlite3.DatabaseError("it is another kind of database")
                if version > FORMAT:
                    raise sqlite3.DatabaseError("it is from a newer kernelqd")
                yield db, not tables
                db.execute("COMMIT")
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise UsageError(f"The memory file {self.file} cannot be used, and was left as it is: {error}.") from None
