"""The tasks that a folder or a pattern stands for, in a sweep."""

import glob
import re
from pathlib import Path

from ..conf import UsageError
from .formats import is_problem


def tasks_in(item: str) -> list[str]:
    """In the order of their numbers. A single task stands for itself."""
    if (path := Path(item).expanduser()).is_dir() and not _is_task(path):
        entries = list(path.glob("[!_.]*"))
        found = [str(each) for each in entries if each.suffix == ".py"]
        if any(map(is_problem, entries)):
            found = []  # What lies beside another project's problems is their shared code.
        found += [str(each) for each in entries if _is_task(each)]
        found = found or [str(each) for each in entries if each.suffix == ".json"]
    elif "*" in item and not path.exists():
        found = glob.glob(str(path), recursive=True)  # noqa: PTH207 - Path.glob takes no absolute pattern
    else:
        return [item]
    if not found:
        raise UsageError(f"There are no task files in {item}.")
    return sorted(found, key=lambda name: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", name)])


def _is_task(folder: Path) -> bool:
    return is_problem(folder) or (folder / "task.py").is_file()
