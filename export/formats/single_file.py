"""A package as one Python file that people can read, and that works when it is imported, run or given to `exec`."""

import itertools
import re
from collections.abc import Mapping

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
