"""Running Python text as a module."""

import ast
import hashlib
import linecache
import sys
import traceback
from collections.abc import Mapping
from types import ModuleType

from .source import imported_modules


def run_module(source: str, label: str, helpers: Mapping[str, str], **given: object) -> ModuleType:
    """Run `source`, which can import `helpers` and has the globals `given`. Tracebacks show it as `label`."""
    for name in sorted(imported_modules(ast.parse(source)) & helpers.keys()):
        others = {other: text for other, text in helpers.items() if other != name}
        if getattr(sys.modules.get(name), "__source__", None) != helpers[name]:
            sys.modules[name] = run_module(helpers[name], name, others)
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    module = ModuleType(f"kernelqd_{label}_{digest}")
    module.__file__ = file = f"/{digest}/{label}.py"
    vars(module).update(given, __source__=source)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    sys.modules[module.__name__] = module
    exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)
    return module


def describe_error(error: BaseException, label: str) -> str:
    """The error, with the last line of the module `label` that it passed through."""
    text = f"{type(error).__name__}: {error}".rstrip(": ")
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.endswith(f"/{label}.py")]
    frames = [frame for frame in frames if frame.filename.count("/") == 2]
    return f"{text} (line {frames[-1].lineno}: {frames[-1].line})" if frames else text
