"""Writing the package's files."""

import contextlib
import inspect
import keyword
import re
import shutil
import sys
import tempfile
from pathlib import Path

import jinja2
from torch import nn

from .. import runtime
from ..conf import UsageError
from ..evaluators import Evaluation
from ..tasks import TaskSpec
from ..tasks.task import Task
from .imports import relocated

_FOLDER = Path(__file__).with_name("templates")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)


def check_target(folder: Path, name: str) -> None:
    """Raises UsageError if the package could not be imported as `name`, or `folder` holds anything."""
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_]*[A-Za-z0-9])?", name) or keyword.iskeyword(name):
        raise UsageError(f"--name must be a name that Python can import, such as fast_softmax, not {name!r}.")
    if name in sys.stdlib_module_names | {"torch", "numpy", "kernelqd"}:
        raise UsageError(f"A package named {name} would clash with the module of that name.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} already exists and is not an empty folder. Choose another with --to.")


def write_package(folder: Path, name: str, spec: TaskSpec, source: str, evaluation: Evaluation, origin: str) -> None:
    """The folder appears whole or not at all."""
    check_target(folder, name)
    facts = {
        "name": name,
        "task": spec,
        "result": evaluation,
        "origin": origin,
        "modal": _reads_mode(Task(spec).model()),
    }
    files = {
        "pyproject.toml": _TEMPLATES.get_template("pyproject.toml.jinja").render(facts),
        "README.md": _TEMPLATES.get_template("README.md.jinja").render(facts),
        f"{name}/__init__.py": _TEMPLATES.get_template("init.py.jinja").render(facts),
        f"{name}/kernel.py": relocated(source, spec.helpers),
        f"{name}/reference.py": relocated(spec.text, spec.helpers),
        **{f"{name}/_helper_{module}.py": relocated(text, spec.helpers) for module, text in spec.helpers.items()},
    }
    try:
        folder.absolute().parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".export-") as temporary:
            draft = Path(temporary, "package")
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(Path(runtime.__file__).parent, draft / name / "_runtime", ignore=ignored)
            for path, text in files.items():
                (draft / path).write_text(text, encoding="utf-8")
            if folder.exists():  # It may be someone's working folder, so it is filled, not replaced.
                for each in draft.iterdir():
                    shutil.move(each, folder)
            else:
                draft.rename(folder)
    except OSError as error:
        raise UsageError(f"Cannot write the package to {folder}: {error.strerror}.") from None


def _reads_mode(model: nn.Module) -> bool:
    """Whether training mode might change its result, as it does with dropout. Kernels are checked in eval mode."""
    classes = {each for module in model.modules() for each in type(module).__mro__} - {nn.Module, object}
    for each in classes:
        with contextlib.suppress(OSError, TypeError):
            if re.search(r"\.training\b", inspect.getsource(each)):
                return True
    return False
