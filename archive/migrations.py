"""The store's format. Append only: a released step is never edited, so that every stored run keeps opening."""

import json
from collections.abc import Callable
from dataclasses import asdict

from sqlite_utils import Database

from ..evaluators import Evaluation
from .reference import at_eager_speed
from .rows import parsed

APPLICATION_ID = 0x6B716431  # Marks the file as a store. Its format is SQLite's user_version.


def _first_tables(db: Database) -> None:
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.table("facts").create({"name": str, "value": str}, pk="name")
    db.table("tensors").create({"name": str, "dtype": str, "shape": str, "data": bytes}, pk="name")
    texts = dict.fromkeys(("mutator", "parents", "summary", "genes", "digest", "source"), str)
    db.table("candidates").create({"id": int, **texts}, pk="id").create_index(["digest"])
    db.table("evaluations").create(
        {
            "id": int,
            "candidate": int,
            "purpose": str,
            "seconds": float,
            "cell": str,
            "fitness": float,
            "hardware": str,
            "program": str,
            "result": str,
        },
        pk="id",
        foreign_keys=[("candidate", "candidates", "id")],
    ).create_index(["candidate"])
    db.table("calls").create(
        {"id": int, "purpose": str, "model": str, "about": str, "prompt_tokens": int, "reply_tokens": int, "usd": float}
        | {"is_cut": bool, "is_used": bool, "error": str, "reply": str, "prompt": str},
        pk="id",
    )
    db.table("prompts").create({"id": int, "parent": int, "note": str, "sections": str}, pk="id")
    db.table("strategies").create(
        {"id": int, "parent": int, "difficulty": int, "start": int, "is_reviewed": bool}
        | dict.fromkeys(("predicted", "base", "priority"), float)
        | dict.fromkeys(("author", "state", "title", "intent", "target", "lesson", "recipe"), str),
        pk="id",
    )


def _swept_settings(db: Database) -> None:
    db.table("settings").create(
        {"id": int, "parent": int, "fitness": float} | dict.fromkeys(("family", "params", "hardware", "result"), str),
        pk="id",
        foreign_keys=[("parent", "candidates", "id")],
    ).create_index(["family"])


def _reference_at_eager_speed(db: Database) -> None:
    query = """
        SELECT e.id, result FROM evaluations e JOIN candidates c ON c.id = e.candidate
        WHERE mutator = 'reference' AND fitness > 0
    """
    for number, result in db.execute(query).fetchall():
        exact = json.dumps(asdict(at_eager_speed(Evaluation.from_dict(parsed(result)))))
        db.execute("UPDATE evaluations SET fitness = 1, result = ? WHERE id = ?", [exact, number])


def _episodes(db: Database) -> None:
    db.table("calls").add_column("message", str)
    db.table("episodes").create(
        {"id": int, "base": int, "charged": int}
        | dict.fromkeys(("mutator", "about", "summary", "candidates", "turns", "ending", "report", "source"), str),
        pk="id",
    )
    db.table("tool_calls").create(
        {"id": int, "episode": int, "turn": int, "candidate": int, "is_error": bool}
        | dict.fromkeys(("key", "name", "arguments", "result"), str),
        pk="id",
        foreign_keys=[("episode", "episodes", "id")],
    ).create_index(["episode"])


def _format_2(db: Database) -> None:
    _swept_settings(db)
    _reference_at_eager_speed(db)
    db.table("calls").add_column("cached_tokens", int)
    _episodes(db)


STEPS: list[Callable[[Database], None]] = [_first_tables, _format_2]  # Step n makes format n + 1.


def format_of(db: Database) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def migrate(db: Database) -> None:
    """Each step is applied whole or not at all."""
    while (version := format_of(db)) < len(STEPS):
        with db.atomic():
            STEPS[version](db)
            db.execute(f"PRAGMA user_version = {version + 1}")
