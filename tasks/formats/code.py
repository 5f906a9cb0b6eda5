"""A problem's own Python code. It is edited as text, so that its comments stay for people and models to read."""

import ast
import io
import re
import symtable
import tokenize
from collections.abc import Collection, Iterable, Iterator

from ...conf import UsageError
from ..source import bound_names, span, statements_behind, used_names

DEVICE = "torch.get_default_device()"
_NEEDS_A_GPU = re.compile(r"torch\.cuda\.(synchronize|empty_cache|manual_seed(_all)?|set_device)")
_DEFINITIONS = ast.FunctionDef | ast.ClassDef | ast.Assign | ast.AnnAssign | ast.Import | ast.ImportFrom

Edit = tuple[int, int, str]


def parse(source: str, subject: str) -> ast.Module:
    try:
        symtable.symtable(source, "reference", "exec")
        return ast.parse(source)
    except SyntaxError as error:
        raise UsageError(f"{subject}, line {error.lineno}: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{subject} cannot be parsed: {error}") from None


def function(scope: ast.Module | ast.ClassDef, name: str) -> ast.FunctionDef | None:
    return next((each for each in scope.body[::-1] if isinstance(each, ast.FunctionDef) and each.name == name), None)


def require_function(tree: ast.Module, name: str, subject: str) -> ast.FunctionDef:
    if not (found := function(tree, name)):
        raise UsageError(f"{subject} defines no function {name!r}.")
    return found


def defaults(definition: ast.FunctionDef) -> dict[str, ast.expr]:
    arguments = definition.args
    positional = zip((arguments.posonlyargs + arguments.args)[::-1], arguments.defaults[::-1], strict=False)
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {argument.arg: value for argument, value in (*positional, *named) if value}


def global_names(source: str) -> set[str]:
    """Every name that the code binds or reads at module level."""
    tables, names = [symtable.symtable(source, "reference", "exec")], set()
    for table in tables:
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if table is tables[0] or symbol.is_global()}
    return names


def renamed(source: str, old: str, new: str) -> str:
    lines, tokens = source.split("\n"), list(tokenize.generate_tokens(io.StringIO(source).readline))
    for before, token in reversed(list(zip([tokens[-1], *tokens], tokens, strict=False))):
        if token.type == tokenize.NAME and token.string == old and before.string != ".":
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column] + new + lines[row - 1][column + len(old) :]
    return "\n".join(lines)


def pruned(source: str, names: Collection[str]) -> str:
    """Without the definitions that `names` do not need, such as a harness's checks and timers."""
    tree = ast.parse(source)
    acting = [each for each in tree.body if _acts(each)]
    wanted = set(names).union(*map(used_names, acting))
    kept = statements_behind(tree, wanted) + acting
    wanted = wanted.union(*map(used_names, kept))
    edits, start = [], 0
    for statement in tree.body:
        end = span(source, statement)[1]
        end += len(re.split(r"(?<=[\n;])", source[end:], maxsplit=1)[0])
        if statement not in kept:
            edits.append((start, end, ""))
        elif isinstance(statement, ast.ImportFrom) and statement not in acting:
            statement.names = [alias for alias in statement.names if bound_names(alias) & wanted]
            edits.append((*span(source, statement), ast.unparse(statement)))
        start = end
    return edited(source, edits).strip() + "\n"


def on_any_device(source: str) -> str:
    """With the default device wherever the code names a GPU: the CPU, the meta device, or that of its inputs."""
    tree = ast.parse(source)
    constants = [each for each in tree.body if isinstance(each, ast.Assign) and _is_gpu(each.value)]
    aliases = set().union(*map(bound_names, constants))

    def edits(node: ast.AST, aliases: set[str]) -> Iterator[Edit]:
        if isinstance(node, ast.FunctionDef):
            aliases = aliases & used_names(node)
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if isinstance(node, ast.expr) and (
            _is_gpu(node) or (isinstance(node, ast.Name) and used_names(node) & aliases)
        ):
            yield *span(source, node), DEVICE
        elif isinstance(node, ast.Call) and (called == "torch.Generator" or _NEEDS_A_GPU.fullmatch(called)):
            yield *span(source, node), "torch.Generator()" if called == "torch.Generator" else "None"
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "cuda":
            yield from edits(node.func.value, aliases)
            yield span(source, node.func)[1] - len("cuda"), span(source, node)[1], f"to({DEVICE})"
        elif not (isinstance(node, ast.JoinedStr) or called.endswith("autocast")):
            for child in ast.iter_child_nodes(node):
                if not (isinstance(node, ast.Compare) and isinstance(child, ast.Constant | ast.Tuple | ast.List)):
                    yield from edits(child, aliases)

    return edited(source, edits(tree, aliases))


def with_callee(source: str, old: str, new: str) -> str:
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    return edited(source, [(*span(source, call.func), new) for call in calls if ast.unparse(call.func) == old])


def asks_for_device(source: str, entry: str) -> bool:
    return any(DEVICE in ast.unparse(each) for each in statements_behind(ast.parse(source), [entry]))


def _is_gpu(node: ast.expr) -> bool:
    match node:
        case ast.Constant(str(text)) | ast.JoinedStr([ast.Constant(str(text)), *_]):
            return bool(re.fullmatch(r"cuda(:\d*)?", text))
        case ast.Call(func, [first, *_]):
            return ast.unparse(func) == "torch.device" and _is_gpu(first)
        case ast.IfExp(test, body):
            return ast.unparse(test) == "torch.cuda.is_available()" and _is_gpu(body)
    return False


def _acts(statement: ast.stmt) -> bool:
    """Whether it may matter though nothing reads a name from it."""
    if isinstance(statement, ast.ImportFrom):
        return statement.module == "__future__" or statement.names[0].name == "*"
    if isinstance(statement, ast.If) and "__name__" in used_names(statement.test):
        return False
    return not (isinstance(statement, _DEFINITIONS) and bound_names(statement))


def edited(source: str, edits: Iterable[Edit]) -> str:
    for start, end, text in sorted(edits, reverse=True):
        source = source[:start] + text + source[end:]
    return source
