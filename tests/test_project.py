"""The layout, the wheel and the docs."""

import ast
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest
from helpers import ROOT
from kernelqd.cli.main import parser
from kernelqd.conf import EvalConfig
from kernelqd.conf.compose import KEYS
from kernelqd.evaluators import Job
from kernelqd.evaluators.backends import load_backend
from kernelqd.evaluators.evaluator import Evaluator
from kernelqd.tasks import read_task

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
    [("evaluators.cluster", "hydra litellm ribs ray sqlite_utils"), ("cli.inspect", "torch hydra litellm ribs")],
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


def test_every_command_and_option_is_documented():
    manual = (ROOT / "docs" / "commands.md").read_text()
    for command in parser()._subparsers._group_actions[0].choices:
        assert f"kernelqd {command}" in manual
    assert [key for key in KEYS if f"`{key}" not in manual] == []


def test_the_example_that_an_llm_is_shown_is_right():
    example = re.search(r"```python\n(.*?)```", load_backend("cpp").guidance(), re.DOTALL)[1]
    task = read_task("softmax", {"rows": 9})
    source = task.source.replace("softmax(x,", "softmax(x * self.scale,").replace("return []", "return [0.5]")
    source = source.replace(
        "    def forward",
        "    def __init__(self, scale):\n        super().__init__()\n        self.scale = scale\n\n    def forward",
    )
    with Evaluator(replace(task, source=source), EvalConfig(["eager"])) as evaluator:
        evaluation = evaluator.evaluate(Job(example, bars={}))
    assert evaluation.status == "ok", evaluation.reason
