"""A task as text: what a run stores and what travels to other processes."""

import ast
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from ..conf import UsageError, nearest, read_python
from .source import Size, assigned_names, imported_modules, is_size, with_sizes
from .stored import Stored

BUILTIN = Path(__file__).with_name("builtin")


@dataclass(frozen=True)
class TaskSpec:
    name: str
    source: str
    sizes: dict[str, Size] = field(default_factory=dict)
    dtype: str | None = None
    helpers: dict[str, str] = field(default_factory=dict)  # The files beside it that it imports, by module name.
    tensors: dict[str, Stored] = field(default_factory=dict)  # Its text gets them from `stored(name)`.
    origin: dict[str, Any] = field(default_factory=dict)  # As JSON: the format that it was converted from, if any.

    @property
    def text(self) -> str:
        """The source with the size overrides written in."""
        return with_sizes(self.source, self.sizes)

    def resized(self, sizes: Mapping[str, Any]) -> Self:
        """With more size overrides. Lists, as JSON and YAML give them, become tuples."""
        assigned = assigned_names(ast.parse(self.source))
        sizes = {name: tuple(value) if isinstance(value, list) else value for name, value in sizes.items()}
        for name, value in sizes.items():
            if name not in assigned:
                raise UsageError(f"The task {self.name} has no size {name}. {nearest(name, assigned)}")
            if not is_size(value):
                raise UsageError(f"sizes.{name} must be an integer or a list of integers, not {value!r}.")
        return replace(self, sizes=self.sizes | sizes)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        return cls(**values).resized(values["sizes"])


def builtin_tasks() -> dict[str, Path]:
    return {file.stem: file for file in sorted(BUILTIN.glob("[a-z]*.py"))}


def read_task(name: str, sizes: Mapping[str, Any] | None = None, dtype: str | None = None) -> TaskSpec:
    """A built-in task by name, or a task file or another project's problem by path.

    Raises UsageError, and runs none of the task's code.
    """
    from .formats import read_problem  # It makes TaskSpecs.

    path = builtin_tasks().get(name) or Path(name).expanduser()
    if not path.exists() and path.suffix != ".py" and len(path.parts) <= 1:
        hint = "Several tasks need --multirun." if "," in name else nearest(name, builtin_tasks())
        raise UsageError(f"There is no built-in task or file named {name}. {hint}")
    if problem := read_problem(path):
        return replace(problem, dtype=dtype).resized(sizes or {})
    if path.is_dir() and not (path := path / "task.py").exists():
        marks = "task.py, definition.json, task.yml or func_forward.py"
        raise UsageError(f"The folder {path.parent} has no {marks}. A folder of tasks needs --multirun.")
    source = read_python(path, "task file")
    helpers: dict[str, str] = {}
    _collect_helpers(source, path, helpers)
    title = path.absolute().parent.name if path.stem == "task" else path.stem
    return TaskSpec(title, source, dtype=dtype, helpers=helpers).resized(sizes or {})


def _collect_helpers(source: str, path: Path, helpers: dict[str, str]) -> None:
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise UsageError(f"{path}, line {error.lineno}: {error.msg}") from None
    for module in sorted(imported_modules(tree) - sys.stdlib_module_names - {"torch", "numpy", path.stem}):
        if module not in helpers and (file := path.with_name(f"{module}.py")).is_file():
            helpers[module] = read_python(file, "file that the task imports,")
            _collect_helpers(helpers[module], file, helpers)
