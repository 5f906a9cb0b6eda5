"""The settings that sweeps have tried. They are no candidates: they hold no cell, and count against no budget."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlite_utils import Database

from ..evaluators import SettingResult
from .rows import insert, parsed


@dataclass(frozen=True)
class SweptSetting:
    parent: int  # The candidate whose PARAMS were rewritten.
    family: str  # The same for files that differ in PARAMS alone.
    params: dict[str, Any]
    result: SettingResult
    id: int = 0


class SweptSettings:
    """Queries see only what was tried on the run's present hardware."""

    _HARDWARE = "(SELECT json_extract(value, '$') FROM facts WHERE name = 'hardware')"

    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, setting: SweptSetting) -> SweptSetting:
        hardware = self._db.execute(f"SELECT {self._HARDWARE}").fetchone()[0]
        row = asdict(setting) | {"fitness": setting.result.fitness, "hardware": hardware}
        return replace(setting, id=insert(self._db, "settings", row))

    def get(self, number: int) -> SweptSetting:
        return self._where("id = ?", number)[0]

    def of_family(self, family: str) -> list[SweptSetting]:
        return self._where(f"family = ? AND hardware IS {self._HARDWARE}", family)

    def fittest_and_latest(self, count: int) -> list[SweptSetting]:
        here = f"SELECT id FROM settings WHERE hardware IS {self._HARDWARE}"
        return self._where(
            f"id IN ({here} ORDER BY fitness DESC LIMIT ?1) OR id IN ({here} ORDER BY id DESC LIMIT ?1)", count
        )

    def count(self) -> int:
        """On any hardware."""
        return self._db.execute("SELECT coalesce(max(id), 0) FROM settings").fetchone()[0]

    def _where(self, condition: str, *values: Any) -> list[SweptSetting]:
        query = f"SELECT parent, family, params, result, id FROM settings WHERE {condition} ORDER BY id"
        return [
            SweptSetting(parent, family, parsed(params), SettingResult(**parsed(result)), number)
            for parent, family, params, result, number in self._db.execute(query, values).fetchall()
        ]
