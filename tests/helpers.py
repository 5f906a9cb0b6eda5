"""Task and kernel files from a few lines."""

import os
import sys
import textwrap
import time
from pathlib import Path

from kernelqd.tasks import TaskSpec

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
KERNELQD = Path(sys.executable).with_name("kernelqd")
IMPORTS = "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def model_text(name, body, args="x", init=""):
    """A lone expression in `body` is returned. With `init`, the constructor takes `cols`."""
    body = textwrap.dedent(body).strip()
    lines = textwrap.indent(body if "return " in body else f"return {body}", " " * 8)
    setup = textwrap.indent(textwrap.dedent(init).strip(), " " * 8)
    constructor = f"    def __init__(self, cols):\n        super().__init__()\n{setup}\n\n" if init else ""
    return f"\n\nclass {name}(nn.Module):\n{constructor}    def forward(self, {args}):\n{lines}\n"


def task_text(body, args="x", inputs="torch.randn(rows, cols)", init="", sizes="rows = 19\ncols = 70"):
    return (
        f"{IMPORTS}\n{sizes}\n{model_text('Model', body, args, init)}\n\n"
        f"def get_inputs():\n    return [{inputs}]\n\n\ndef get_init_inputs():\n    return [{'cols' if init else ''}]\n"
    )


def spec(*parts, dtype=None, **named):
    return TaskSpec("test", task_text(*parts, **named), dtype=dtype)


def kernel(body, args="x", init="", top=""):
    return f"{IMPORTS}{textwrap.dedent(top)}{model_text('ModelNew', body, args, init)}"


def descendants(pid=None):
    """The living processes below this one."""
    found = []
    for children in Path(f"/proc/{pid or os.getpid()}/task").glob("*/children"):
        try:
            pids = [int(child) for child in children.read_text().split()]
        except OSError:
            continue
        found += [each for child in pids for each in (child, *descendants(child))]
    return [each for each in found if is_alive(each)]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result
