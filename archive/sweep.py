"""A sweep's folder: a run folder for each of its members, and a list of them."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ..conf import UsageError
from .folder import SWEEP, write_whole

FORMAT = 1


@dataclass
class Member:
    folder: str  # Inside the sweep's.
    label: str  # The options that set it apart.
    overrides: list[str]  # All its options, until its store has them.
    error: str = ""  # Why it last could not go on.


@dataclass
class Sweep:
    folder: Path
    members: list[Member]

    @classmethod
    def of(cls, folder: Path, shared: Sequence[str], runs: Sequence[Sequence[str]]) -> Self:
        members = []
        for number, own in enumerate(runs, 1):
            words = [Path(each[5:]).stem if each.startswith("task=") else each for each in own]
            name = re.sub(r"[^\w=.-]+", "_", "-".join([f"{number:03}", *words]), flags=re.ASCII)[:80]
            members.append(Member(name, " ".join(each.removeprefix("task=") for each in own), [*shared, *own]))
        return cls(folder, members)

    @classmethod
    def open(cls, folder: Path) -> Self | None:
        """None for a folder that is no sweep's. Raises UsageError."""
        if not (file := folder / SWEEP).is_file():
            return None
        try:
            stored = json.loads(file.read_bytes())
            if stored["format"] > FORMAT:
                raise UsageError(f"{file} has format {stored['format']}, from a newer kernelqd. Upgrade to open it.")
            return cls(folder, [Member(**each) for each in stored["members"]])
        except (ValueError, TypeError, KeyError) as error:
            raise UsageError(f"{file} is damaged, and was left as it is: {error}.") from None

    def save(self) -> None:
        """The caller holds the folder's lock."""
        stored = {"format": FORMAT, "members": list(map(asdict, self.members))}
        write_whole(self.folder / SWEEP, json.dumps(stored, indent=1))
