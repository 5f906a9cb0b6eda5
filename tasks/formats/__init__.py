"""Other projects' problems, rewritten as ordinary tasks. None of their code is run, and PyTorch is not needed."""

import importlib
import os
from pathlib import Path

from ...conf import UsageError
from ..spec import TaskSpec

# The files that mark a problem's folder, and the module whose `read` takes each.
_MARKS = {
    "task.yml": "gpumode",
    "func_forward.py": "robust_kbench",
    "config_forward.json": "robust_kbench",
    "definition.json": "flashinfer",
}
_ENDINGS = {".json": "flashinfer", ".jsonl": "flashinfer", ".yml": "gpumode", ".yaml": "gpumode"}
_BACKWARD = ("func_backward.py", "config_backward.json")


def is_problem(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in (*_MARKS, *_BACKWARD))  # noqa: PTH113 - it never raises


def read_problem(path: Path) -> TaskSpec | None:
    """None if `path` is in no other project's format. Raises UsageError."""
    if is_problem(path):
        path = next(path / name for name in (*_MARKS, *_BACKWARD) if (path / name).is_file())
    if path.name in _BACKWARD:
        raise UsageError(
            f"{path} is a robust-kbench backward task. Kernels are checked and timed without gradients, "
            "so only forward tasks (func_forward.py) are taken."
        )
    reader = _MARKS.get(path.name) or _ENDINGS.get(path.suffix.lower())
    return importlib.import_module(f".{reader}", __name__).read(path) if reader else None
