"""A package as one Python file that people can read, and that works when it is imported, run or given to `exec`."""

import ast
import itertools
import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from .common import digest_of, rendered


def single_file(template: str, name: str, files: Mapping[str, str], about: str, **facts: object) -> str:
    """`template` extends single_file.py.jinja. `files` keep their order, and `about` becomes the opening comment."""
    return rendered(
        template,
        name=name,
        module=f"{name}_{digest_of(files)}",
        about=["".join(char if char.isprintable() else " " for char in line) for line in about.strip().splitlines()],
        literals={path: literal("\n" + text) for path, text in files.items()},
        **facts,
    )


def imported_files(package: Mapping[str, str]) -> dict[str, str]:
    """Without the modules that nothing imports."""
    used = [path for path in package if path.endswith("__init__.py") or not path.endswith(".py")]
    for path in used:
        for node in ast.walk(ast.parse(package[path])) if path.endswith(".py") else ():
            if isinstance(node, ast.ImportFrom) and node.level:
                base = PurePosixPath(path).parents[node.level - 1].joinpath(*(node.module or "").split("."))
                named = [f"{base}.py", *(f"{base / alias.name}.py" for alias in node.names)]
                used += [module for module in named if module in package and module not in used]
    return {path: text for path, text in package.items() if path in used}


def literal(text: str) -> str:
    """An expression for `text` that shows it verbatim. Only a line that no raw string could hold is escaped."""
    quotes = min("'''", '"""', key=text.count)

    def is_plain(line: str) -> bool:
        return line.endswith("\n") and quotes not in line and not re.search("[\0\r]", line)

    parts = [
        f"r{quotes}{''.join(lines)}{quotes}" if plain else repr("".join(lines))
        for plain, lines in itertools.groupby(re.findall(r".*\n|.+", text), is_plain)
    ]
    return " ".join(parts) or '""'
