"""A GPU MODE problem: a folder with task.yml, and a reference.py that has `generate_input` and `ref_kernel`."""

import ast
import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from ...conf import UsageError, read_python
from ..source import bound_names, imported_modules, statements_behind
from ..spec import TaskSpec
from .code import DEVICE, asks_for_device, function, on_any_device, parse, pruned, require_function
from .documents import Setting, read_document
from .draft import Draft, as_tuple, call, completed, identifier
from .workloads import Choice, Ranking

NEW_SEED = "torch.randint(1 << 20, (), device='cpu').item()"  # Small: a problem may use it as a value too.
_SCORES = {
    "last": "The leaderboard ranks by the time of the last benchmark alone.",
    "mean": "The leaderboard ranks by the mean of the benchmarks' times, in which the largest count most.",
    "geom": "The leaderboard ranks by the geometric mean of the benchmarks' times.",
}
Cases = Annotated[list[dict[str, Setting]], Field(max_length=1000)] | None


class _File(BaseModel, frozen=True):
    name: str
    source: str


class _Problem(BaseModel, frozen=True):
    files: list[_File]
    lang: str = "py"
    description: str | None = None
    tests: Cases = None
    benchmarks: Cases = None
    multi_gpu: bool = False
    ranking_by: Ranking = "last"


class _Entry(BaseModel, frozen=True):
    directory: str
    name: str


class _Competition(BaseModel, frozen=True):
    problems: list[_Entry]


def read(path: Path) -> TaskSpec:
    problem = read_document(path, "GPU MODE problem", _Problem)
    if problem.multi_gpu:
        raise UsageError(f"{path} is a problem for several GPUs. A task runs on one device.")
    if problem.lang != "py":
        raise UsageError(f"{path} is a problem in {problem.lang!r}. Only those with a PyTorch reference are taken.")
    if not (cases := problem.benchmarks or problem.tests):
        raise UsageError(f"{path} lists no benchmarks and no tests.")
    files = {each.name.removesuffix(".py"): path.parent / each.source for each in problem.files}
    file = files.pop("reference", path.with_name("reference.py"))
    tree = parse(source := read_python(file, "reference"), str(file))
    if not function(tree, "ref_kernel"):
        raise UsageError(
            f"{file} defines no function 'ref_kernel'. A problem whose harness calls other functions needs a task file."
        )
    reference, generator = (require_function(tree, name, str(file)) for name in ("ref_kernel", "generate_input"))

    draft = Draft(pruned(source, ["ref_kernel", "generate_input"]))
    helpers = _helpers(draft.code, files)
    rows = completed([{key: case[key] for key in case if key != "seed"} for case in cases], generator, str(path))
    choice = Choice.by_ranking(rows, problem.ranking_by) if problem.benchmarks else Choice.by_settings(rows)
    arguments = draft.add_settings(dict(enumerate(rows)), choice)
    if any("seed" in case for case in cases):
        arguments["seed"] = draft.name("seed")
        draft.steps.append(f"{arguments['seed']} = {NEW_SEED}")
    items = _items(reference, generator)
    for name in items or ["data"]:
        draft.parameters.append(identifier(name, ["ref_kernel", *draft.parameters]))
    data = as_tuple(draft.parameters) if items else "data"
    origin: dict[str, Any] = {"format": "gpumode", "name": _name(path.resolve().parent)}
    given, drawn = data, call("generate_input", arguments)
    if classes := _input_classes(draft.code):
        origin["to_dicts"] = draft.function("objects_to_dicts", classes=classes)
        given, drawn = (
            f"{draft.function('dicts_to_objects', classes=classes)}({data})",
            f"{origin['to_dicts']}({drawn})",
        )
    draft.call, draft.inputs = f"ref_kernel({given})", ["*" * bool(items) + drawn]
    if asks_for_device(draft.code, "ref_kernel") or any(DEVICE in text for text in helpers.values()):
        draft.device = f"next(filter(torch.is_tensor, torch.utils._pytree.tree_leaves({data}))).device"
    origin |= {"is_tuple": True} if items else {}
    origin |= {"captures_graphs": True} if _captures_graphs(files.get("eval")) else {}
    instructions = "\n".join([_SCORES[problem.ranking_by] if problem.benchmarks else "", problem.description or ""])
    return replace(draft.spec(origin, len(cases), _tolerance(tree), instructions), helpers=helpers)


def _input_classes(code: str) -> list[str]:
    """The problem's own classes that its generator uses."""
    statements = statements_behind(ast.parse(code), ["generate_input"])
    return [statement.name for statement in statements if isinstance(statement, ast.ClassDef)]


def _captures_graphs(harness: Path | None) -> bool:
    with contextlib.suppress(UsageError):
        return harness is not None and "torch.cuda.graph(" in read_python(harness, "harness")
    return False


def _items(reference: ast.FunctionDef, generator: ast.FunctionDef) -> list[str] | None:
    """Names for the items of the data, if the text shows it to be a tuple."""
    last, data = generator.body[-1], [each.arg for each in reference.args.posonlyargs + reference.args.args][:1]
    returned = _names(last.value) if isinstance(last, ast.Return) else None
    unpackings = [
        (each.lineno, names)
        for each in ast.walk(reference)
        if isinstance(each, ast.Assign) and [ast.unparse(each.value)] == data and (names := _names(each.targets[0]))
    ]
    if not unpackings:
        return returned
    names = min(unpackings)[1]
    spare = returned if returned and len(returned) == len(names) else ["unused"] * len(names)
    return [other if name == "_" else name for name, other in zip(names, spare, strict=True)]


def _names(node: ast.expr | None) -> list[str] | None:
    if not isinstance(node, ast.Tuple) or any(isinstance(each, ast.Starred) for each in node.elts):
        return None
    return [each.id if isinstance(each, ast.Name) else f"input{i}" for i, each in enumerate(node.elts)]


def _helpers(code: str, files: dict[str, Path]) -> dict[str, str]:
    """What the code imports of the problem's other files."""
    sources, trees = {}, [ast.parse(code)]
    for tree in trees:
        for module in sorted(imported_modules(tree) & files.keys() - sources.keys()):
            sources[module] = read_python(files[module], "file that the reference imports,")
            trees.append(parse(sources[module], str(files[module])))
    nodes = [node for tree in trees for node in ast.walk(tree)]
    whole = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    for module, source in sources.items():
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module == module]
        names = {alias.name for node in imports for alias in node.names}
        source = on_any_device(source if module in whole or "*" in names else pruned(source, names))
        needs_torch = DEVICE in source and "torch" not in bound_names(ast.parse(source))
        sources[module] = source + "\nimport torch\n" * needs_torch
    return sources


def _tolerance(tree: ast.Module) -> float | None:
    """The least `rtol` or `atol` that the problem's check passes on, if all are plain numbers."""
    nodes = [node for each in statements_behind(tree, ["check_implementation"]) for node in ast.walk(each)]
    values = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in ("rtol", "atol")]
    numbers = [each.value for each in values if isinstance(each, ast.Constant) and isinstance(each.value, int | float)]
    return float(min(numbers)) if numbers and len(numbers) == len(values) else None


def _name(folder: Path) -> str:
    """The leaderboard's, from the competition's file in a folder above, or else the folder's."""
    for root in folder.parents[:2]:
        for file in sorted(root.glob("*.yaml"))[:100]:
            with contextlib.suppress(UsageError):
                for entry in read_document(file, "competition", _Competition).problems:
                    if root / entry.directory == folder:
                        return entry.name
    return folder.name
