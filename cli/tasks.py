"""`tasks`: the built-in ones."""

import ast
from argparse import Namespace
from typing import Any

from ..tasks import builtin_tasks, read_task
from ..tasks.source import bound_names
from .terminal import print_json, print_table


def tasks(args: Namespace) -> int:
    listed = [_entry(name) for name in builtin_tasks()]
    if args.json:
        print_json(listed)
    else:
        rows = (
            [each["name"], " ".join(f"{n}={v}" for n, v in each["sizes"].items()), each["summary"]] for each in listed
        )
        print_table(["task", "sizes", "what"], rows)
    return 0


def _entry(name: str) -> dict[str, Any]:
    """Read from the text, which spares importing PyTorch."""
    tree = ast.parse(read_task(name).source)
    assignments = [(bound_names(each), each.value) for each in tree.body if isinstance(each, ast.Assign)]
    sizes = {size: value.value for names, value in assignments if isinstance(value, ast.Constant) for size in names}
    return {"name": name, "summary": ast.get_docstring(tree), "sizes": sizes}
