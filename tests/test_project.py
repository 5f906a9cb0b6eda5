"""The layout and the wheel."""

import ast
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT

FOLDERS = ["cli", "search", "export", "mutators", "archive", "evaluators", "tasks", "runtime", "conf"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_from_those_below_it(folder):
    allowed = FOLDERS[FOLDERS.index(folder) :] if folder != "runtime" else ["runtime"]
    for file in (ROOT / folder).rglob("*.py"):
        package = file.relative_to(ROOT).parts[:-1]
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level > len(package):
                assert (node.module or node.names[0].name).partition(".")[0] in allowed, file
            elif isinstance(node, ast.ImportFrom) and not node.level:
                assert not node.module.startswith("kernelqd"), file


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("evaluators.cluster, kernelqd.mutators.synthesis", "hydra litellm ribs ray sqlite_utils cupy"),
        ("cli.inspect", "torch hydra litellm ribs"),
    ],
)
def test_heavy_libraries_are_imported_only_where_they_are_needed(module, absent):
    code = f"import sys, kernelqd.{module}; print(*set({absent.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_the_wheel_holds_the_tree(tmp_path):
    ignored = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "runs", "build", "tests")
    tree = shutil.copytree(ROOT, tmp_path / "tree", ignore=ignored)
    files = {f"kernelqd/{file.relative_to(tree)}" for name in FOLDERS for file in (tree / name).rglob("*.*")}
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", "-w", tmp_path, tree]
    subprocess.run(pip, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == files
