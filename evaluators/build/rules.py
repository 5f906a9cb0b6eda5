"""The rules that a kernel file must keep before any of it runs."""

import ast

from ...conf.files import MAX_SOURCE_BYTES
from ...tasks.source import bound_names, imported_modules
from ..protocol.errors import Refusal


def check_rules(source: str) -> None:
    """Raises Refusal. These are rules of form: whether a kernel is right or fast is never read from its text."""
    if len(source) > MAX_SOURCE_BYTES:
        raise Refusal("rejected", "The kernel file is larger than the limit of 1 MiB.")
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise Refusal("compile_error", f"SyntaxError: {error.msg} (line {error.lineno})") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise Refusal("compile_error", f"Python cannot parse the file: {error}") from None
    if "ModelNew" not in bound_names(tree):
        raise Refusal("rejected", "The kernel file does not define ModelNew.")
    plain = [node for node in ast.walk(tree) if isinstance(node, ast.Import)]
    modules = imported_modules(tree) - {"kernelqd.runtime"} | imported_modules(ast.Module(list(plain), []))
    if ours := sorted(module for module in modules if module.partition(".")[0] == "kernelqd"):
        raise Refusal(
            "rejected",
            f"The kernel file imports {ours[0]}. An export could not: only `from kernelqd.runtime import ...` works.",
        )
