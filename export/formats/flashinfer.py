"""A solution for FlashInfer-Bench, or for SOL-ExecBench if the task came from there: JSON that holds the sources."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

from ...conf import UsageError
from ...tasks import TaskSpec
from ..package import Files, module_files, readme
from ..shipment import Shipment
from .common import as_text, commented, device_notes, rendered, require_function, uses_cupy, uses_triton

_PROJECTS = {"flashinfer": "FlashInfer-Bench", "sol-execbench": "SOL-ExecBench"}
# One imports the entry point from a package of its own, and the other from the top. Relative imports work for both
# only in a folder.
_FOLDER = "solution"


def require_fit(spec: TaskSpec) -> None:
    require_function(spec, _project(spec))


def files(shipment: Shipment) -> Files:
    require_fit(spec := shipment.spec)
    package = as_text(module_files(replace(shipment, any_size=True)))  # Few of a definition's workloads are measured.
    package["main.py"] = rendered("flashinfer_main.py")
    solution = {
        "name": shipment.name,
        "definition": spec.origin["name"] if _has_definition(spec) else spec.name,
        "author": "kernelqd",
        "description": "\n".join([readme(shipment), *_notes(shipment)]).strip(),
        "spec": {
            **(_for_sol(shipment) if _is_for_sol(spec) else _for_flashinfer(shipment)),
            "entry_point": f"{_FOLDER}/main.py::run",
            "dependencies": ["torch", *["triton"] * uses_triton(shipment), *["cupy"] * uses_cupy(shipment)],
            "destination_passing_style": False,
        },
        # Neither takes an empty file.
        "sources": [{"path": f"{_FOLDER}/{path}", "content": text or "\n"} for path, text in package.items()],
    }
    return {f"{shipment.name}.json": json.dumps(solution, indent=2) + "\n"}


def next_steps(shipment: Shipment, folder: Path) -> list[str]:
    file, notes = shlex.quote(f"{folder.absolute() / shipment.name}.json"), commented(_notes(shipment))
    if _is_for_sol(shipment.spec):
        return [*notes, f"sol-execbench PROBLEM_FOLDER --solution {file}"]
    return [
        *notes,
        f"cp {file} DATASET/solutions/",
        f"flashinfer-bench run --local DATASET --solutions {shipment.name}",
    ]


def _for_flashinfer(shipment: Shipment) -> dict[str, object]:
    return {
        "language": "triton" if uses_triton(shipment) else "python",
        "target_hardware": ["cuda" if shipment.kind == "gpu" else "cpu"],
    }


def _for_sol(shipment: Shipment) -> dict[str, object]:
    for kernel in shipment.kernels:
        if re.search(r"\bload_inline\(", kernel.source):
            raise UsageError(f"SOL-ExecBench forbids load_inline, which candidate {kernel.candidate} calls.")
    return {"languages": ["triton" if uses_triton(shipment) else "pytorch"], "target_hardware": ["LOCAL"]}


def _notes(shipment: Shipment) -> list[str]:
    notes = device_notes(shipment, _project(spec := shipment.spec))
    if _is_for_sol(spec) and uses_cupy(shipment):
        notes.append("It builds its CUDA when first called. SOL-ExecBench's own servers want that built beforehand.")
    if not _has_definition(spec):
        notes.append(f"The task came from no definition. One named {spec.name} must list forward's inputs in order.")
    return notes


def _has_definition(spec: TaskSpec) -> bool:
    return spec.origin.get("format") in _PROJECTS


def _is_for_sol(spec: TaskSpec) -> bool:
    return spec.origin.get("format") == "sol-execbench"


def _project(spec: TaskSpec) -> str:
    return _PROJECTS[spec.origin["format"] if _has_definition(spec) else "flashinfer"]
