"""Where the files of a FlashInfer-Bench or SOL-ExecBench problem lie."""

import glob
import os
from pathlib import Path

from ...conf import UsageError


class NotFound(UsageError):
    """A file of the problem is in none of its usual places."""


def workloads_of(definition: Path, name: str) -> Path:
    """Beside the definition, or in the `workloads` folder of its dataset."""
    beside = [definition.with_suffix(".jsonl"), definition.with_name("workload.jsonl")]
    return _find(f"workloads for {definition}", beside, definition, "workloads", [definition.stem, name], ".jsonl")


def definition_of(workloads: Path, name: str | None) -> Path:
    beside = [workloads.with_suffix(".json"), workloads.with_name("definition.json")]
    return _find(f"definition for {workloads}", beside, workloads, "definitions", [name or workloads.stem], ".json")


def tensor_file(path: str, workloads: Path) -> Path:
    """A path is relative to the dataset's root. SOL-ExecBench's may begin with folders that are above that root."""
    parts, folder = Path(path).parts, workloads.resolve().parent
    roots = [folder, *map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))]
    places = [root / path for root in [*roots, *folder.parents]]
    places += [root.joinpath(*parts[start:]) for root in roots for start in range(1, len(parts))]
    if found := next(filter(os.path.isfile, places), None):
        return found
    raise NotFound(
        f"The tensor file {path!r}, which {workloads} names, is not below that file's folder, a folder above it, "
        "or $FLASHINFER_TRACE_DIR. It is part of the flashinfer-trace dataset."
    )


def _find(what: str, beside: list[Path], file: Path, folder: str, stems: list[str], ending: str) -> Path:
    if found := next(filter(os.path.isfile, beside), None):
        return found
    parents = file.resolve().parents
    root = next((each.parent for each in parents if each.name in ("definitions", "workloads")), parents[0])
    for stem in stems:
        matches = sorted((root / folder).rglob(glob.escape(stem + ending))) if "/" not in stem else []
        if matches:
            return matches[0]
    places = ", ".join(map(str, dict.fromkeys([*beside, root / folder / "**" / (stems[0] + ending)])))
    raise NotFound(f"Found no {what}. These were tried: {places}.")
