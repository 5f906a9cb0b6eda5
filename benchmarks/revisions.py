"""Measuring this tree beside a git revision. Each is copied to a folder, and is `kernelqd` to its own child processes.

A script gives `Tree.call` one of its functions. That runs in the child, and uses `Evaluations` where the APIs differ.
"""

import argparse
import compileall
import contextlib
import io
import os
import pickle
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from kernelqd import evaluators
from kernelqd.conf.compose import compose
from kernelqd.evaluators.cluster import open_cluster
from kernelqd.tasks import TaskSpec

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[1]
HAS_SWEEPS = hasattr(evaluators, "Sweep")  # Revisions with none also have another Job and another Cluster.


@dataclass(frozen=True)
class Tree:
    name: str
    folder: Path

    @contextlib.contextmanager
    def environment(self, extra: Mapping[str, str] | None = None) -> Iterator[dict[str, str]]:
        """With empty caches and no memory of earlier runs. PYTHONPATH comes before the installed kernelqd."""
        with tempfile.TemporaryDirectory() as scratch:
            names = "KERNELQD_CACHE", "TORCHINDUCTOR_CACHE_DIR", "XDG_DATA_HOME"
            variables = {**os.environ, **(extra or {}), **{name: str(Path(scratch, name.lower())) for name in names}}
            path = os.pathsep.join(filter(None, [str(self.folder), variables.get("PYTHONPATH")]))
            yield variables | {"PYTHONPATH": path}

    def call(self, function: Callable[..., T], *arguments: object, environment: Mapping[str, str] | None = None) -> T:
        with self.environment(environment) as variables, tempfile.NamedTemporaryFile() as result:
            request = pickle.dumps((self.folder, function.__code__.co_filename, function.__name__, result.name))
            command = [sys.executable, __file__]
            subprocess.run(command, input=request + pickle.dumps(arguments), env=variables, check=True)
            return pickle.load(result)


def add_tree_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--revision", default="1505bfe", help="to compare with")
    parser.add_argument("--only", choices=["revision", "tree"], help="measure one side")


@contextlib.contextmanager
def trees(args: argparse.Namespace) -> Iterator[list[Tree]]:
    """The revision, and then this tree with its uncommitted changes."""
    with tempfile.TemporaryDirectory() as scratch:
        found, extracted = [], Path(scratch, "extracted")
        if args.only != "tree":
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", args.revision])
            with tarfile.open(fileobj=io.BytesIO(archive)) as files:
                files.extraction_filter = getattr(tarfile, "data_filter", None)  # New in Python 3.11.4.
                files.extractall(extracted)
            found.append(Tree(args.revision, _install(extracted, Path(scratch, "revision"))))
        if args.only != "revision":
            found.append(Tree("this tree", _install(ROOT, Path(scratch, "tree"))))
        yield found


def _install(source: Path, folder: Path) -> Path:
    """With a dist-info of its own, since back ends are found by entry point."""
    project = tomllib.loads((source / "pyproject.toml").read_text())
    for name in project["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(source / name, folder / "kernelqd" / name, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "kernelqd" / "__init__.py").touch()
    compileall.compile_dir(folder, quiet=1)  # A sandboxed process cannot write bytecode.
    (about := folder / "kernelqd-0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: kernelqd\nVersion: 0\n")
    backends = project["project"]["entry-points"]["kernelqd.backends"]
    lines = [f"{name} = {target}" for name, target in backends.items()]
    (about / "entry_points.txt").write_text("\n".join(["[kernelqd.backends]", *lines]))
    return folder


class Evaluations:
    """A local cluster, asked as a search of either revision asks it. A kernel that is refused raises RuntimeError."""

    def __init__(self, spec: TaskSpec, overrides: Sequence[str]) -> None:
        self.cluster: Any = open_cluster(spec, compose(overrides), lambda text: print(text, file=sys.stderr))
        self.target = self.cluster.device.target if HAS_SWEEPS else self.cluster.target
        if not HAS_SWEEPS:
            self.cluster.rooflines()  # It measures the peaks, as a later revision does on opening.
        self._job: Any = evaluators.Job
        self._thresholds: dict[evaluators.Cell, float] = {}

    def __enter__(self) -> "Evaluations":
        return self

    def __exit__(self, *_: object) -> None:
        self.cluster.close()

    def search(self, *sources: str) -> None:
        """With as many in flight as the cluster has room for, each against the best of its cell so far."""
        waiting, running = deque(sources), deque()
        while waiting or running:
            while waiting and len(running) < self.cluster.capacity:
                purpose = ["search"] if HAS_SWEEPS else []
                running.append(self.cluster.submit(self._job(waiting.popleft(), *purpose, dict(self._thresholds))))
            evaluation = _accepted(running.popleft().result())
            self._thresholds[evaluation.cell] = max(evaluation.fitness, self._thresholds.get(evaluation.cell, 0))

    def confirm(self, source: str) -> None:
        """It also waits for torch.compile, if that is a baseline."""
        _accepted(self.cluster.submit(self._job(source, "confirm" if HAS_SWEEPS else None)).result())

    def build(self, source: str) -> str:
        """The digest of its program. It is called a duplicate, so it is not run."""
        programs = []

        def duplicate(program: str) -> int:
            programs.append(program)
            return 1

        if HAS_SWEEPS:
            evaluation = self.cluster.submit(self._job(source, "search"), duplicate).result()
        else:
            evaluation = self.cluster.submit(self._job(source, {}, duplicate)).result()
        if not programs:
            _accepted(evaluation)
        return programs[0]


def _accepted(evaluation: Any) -> Any:
    if evaluation.status != "ok":
        raise RuntimeError(f"The kernel was refused: {evaluation.status}. {evaluation.reason}")
    return evaluation


def _serve_call() -> None:
    folder, script, name, result = pickle.load(sys.stdin.buffer)
    assert Path(evaluators.__file__).is_relative_to(folder), f"kernelqd was imported from {evaluators.__file__}"
    function = runpy.run_path(script)[name]  # Before the arguments, whose classes it may make importable.
    Path(result).write_bytes(pickle.dumps(function(*pickle.load(sys.stdin.buffer))))


if __name__ == "__main__":
    _serve_call()
