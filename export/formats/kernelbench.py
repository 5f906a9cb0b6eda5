"""A KernelBench solution: one file that defines ModelNew.

Its rules forbid falling back to PyTorch, so this holds the overall winner alone, and not the package's drop-in.
"""

import ast
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

import torch

from ...conf import UsageError
from ...runtime.routes import Route, tensors_of
from ...tasks import TaskSpec
from ...tasks.source import statements_behind
from ...tasks.stored import WEIGHTS
from ...tasks.task import Task, seeded
from ..bundle import Bundle
from ..imports import relocated
from ..package import Files, module_files, readme
from ..routes import reads_mode
from .common import as_text, commented, device_notes, rendered, uses_triton
from .single_file import single_file

_PRECISIONS = {"float16": "fp16", "bfloat16": "bf16"}
# What its static check refuses outside comments, and an honest kernel may hold all the same.
_FORBIDDEN = r"\btry\s*:|\bexcept(\s*:|\s+\w)|\bpass\b|\b(import|from)\s+(threading|multiprocessing|concurrent)\b"


def require_fit(spec: TaskSpec) -> None:
    if any(name.startswith(WEIGHTS) for name in spec.tensors):
        raise UsageError(f"KernelBench draws weights from a seed, and {spec.name} has trained ones. Export a package.")
    if _differs_in_training(Task(spec)):
        raise UsageError(
            f"KernelBench leaves its models in training mode, where {spec.name} gives other results, as batch norm and "
            "dropout do. The kernel computes those of eval mode, so KernelBench would find it wrong."
        )


def files(bundle: Bundle) -> Files:
    require_fit(bundle.spec)
    return {f"{bundle.name}.py": _solution(_winner_alone(bundle))}


def next_steps(bundle: Bundle, folder: Path) -> list[str]:
    bundle = _winner_alone(bundle)
    options = [
        shlex.quote(f"kernel_src_path={folder.absolute() / bundle.name}.py"),
        f"backend={'triton' if uses_triton(bundle) else 'cuda'}",
        f"precision={_PRECISIONS.get(bundle.spec.dtype or '', 'fp32')}",
    ]
    notes = _notes(bundle)
    if objection := _objection(bundle):
        notes.append(f"KernelBench's optional static check will refuse the file, since {objection}.")
        options.append("check_kernel=False")
    command = f"python scripts/run_and_check.py ref_origin=local ref_arch_src_path=PROBLEM.py {' '.join(options)}"
    return [*commented([*notes, "In KernelBench's checkout:"]), command]


def _differs_in_training(task: Task) -> bool:
    if not reads_mode(task.model()):
        return False
    with seeded(0):
        checked, run = (tensors_of(task.run(task.model().train(mode), task.inputs())) for mode in (False, True))
    return len(checked) != len(run) or not all(
        a.shape == b.shape and torch.allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=True)
        for a, b in zip(checked, run, strict=True)
    )


def _winner_alone(bundle: Bundle) -> Bundle:
    """Its routes serve only the table of figures."""
    winner = bundle.kernels[0]
    routes = [Route(label, winner.module, {}, [], [], None) for label in bundle.workloads]
    return replace(bundle, kernels=[winner], routes=routes)


def _solution(bundle: Bundle) -> str:
    package = as_text(module_files(bundle)) | {
        "__init__.py": rendered("kernelbench_init.py", device="cuda" if bundle.kind == "gpu" else "cpu"),
        "reference.py": relocated(_model_alone(bundle.spec), bundle.spec.helpers),
    }
    about = "\n".join([readme(bundle), *_notes(bundle)])
    return single_file("kernelbench.py", bundle.name, _in_use(package), about)


def _notes(bundle: Bundle) -> list[str]:
    notes = device_notes(bundle, "KernelBench", outcome="it raises an error")
    if bundle.spec.sizes:
        notes.append("The search changed the problem's sizes. At others the kernel's speed is unknown.")
    return notes


def _objection(bundle: Bundle) -> str | None:
    code = re.sub(r"(#|//).*", "", _solution(bundle))
    if not (uses_triton(bundle) or ("__global__" in code and "load_inline" in code)):
        return "it knows only Triton, and CUDA that load_inline builds"
    return f"it holds the words `{found[0]}`" if (found := re.search(_FORBIDDEN, code)) else None


def _model_alone(spec: TaskSpec) -> str:
    """Without docstrings, where the static check would take a "forward pass" for a `pass` statement."""
    tree = ast.Module(statements_behind(ast.parse(spec.text), ["Model"]), [])
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Expr(ast.Constant(...))]
    return ast.unparse(tree) + "\n"


def _in_use(package: Mapping[str, str]) -> dict[str, str]:
    """Without the modules that nothing imports."""
    used = [path for path in package if path.endswith("__init__.py") or not path.endswith(".py")]
    for path in used:
        for node in ast.walk(ast.parse(package[path])) if path.endswith(".py") else ():
            if isinstance(node, ast.ImportFrom) and node.level:
                base = PurePosixPath(path).parents[node.level - 1].joinpath(*(node.module or "").split("."))
                named = [f"{base}.py", *(f"{base / alias.name}.py" for alias in node.names)]
                used += [module for module in named if module in package and module not in used]
    return {path: text for path, text in package.items() if path in used}
