"""A GPU MODE submission: one file that defines custom_kernel(data)."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

from ...tasks import TaskSpec
from ...tasks.task import Task
from ..bundle import Bundle
from ..package import Files, module_files, readme
from .common import as_text, commented, device_notes, require_function
from .single_file import single_file

MAX_BYTES = 1_000_000  # Of a file that its server takes.


def require_fit(spec: TaskSpec) -> None:
    require_function(spec, "GPU MODE")


def files(bundle: Bundle) -> Files:
    require_fit(bundle.spec)
    return {"submission.py": _submission(bundle)}


def next_steps(bundle: Bundle, folder: Path) -> list[str]:
    notes, text = device_notes(bundle, "GPU MODE"), _submission(bundle)
    if found := re.search("stream", text, re.IGNORECASE):
        line = text.count("\n", 0, found.start()) + 1
        notes.append(f'Its server refuses a file with the word "stream", which stands in line {line}.')
    if len(text.encode()) > MAX_BYTES:
        notes.append("Its server refuses a file of this size: the limit is 1 MB.")
    origin, file = bundle.spec.origin, str(folder.absolute() / "submission.py")
    leaderboard = origin["name"] if origin.get("format") == "gpumode" else "LEADERBOARD"
    command = ["popcorn-cli", "submit", "--leaderboard", leaderboard, "--gpu", "GPU", "--mode", "test", file]
    return [*commented(notes), shlex.join(command)]


def _submission(bundle: Bundle) -> str:
    package = as_text(module_files(replace(bundle, any_size=True)))  # Its tests have other sizes than its benchmarks.
    about = "\n".join([readme(bundle), *device_notes(bundle, "GPU MODE")])
    return single_file("gpumode.py", bundle.name, package, about, is_tuple=_is_tuple(bundle))


def _is_tuple(bundle: Bundle) -> bool:
    """Whether `data` holds forward's arguments, or is the only one."""
    if "is_tuple" in bundle.spec.origin:
        return bundle.spec.origin["is_tuple"]
    return len(bundle.routes[0].inputs if bundle.routes else Task(bundle.spec).inputs()) != 1
