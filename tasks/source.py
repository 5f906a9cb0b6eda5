"""What can be read from, and changed in, a task's text without running it."""

import ast
from collections.abc import Iterable, Mapping

Size = int | tuple[int, ...]


def is_size(value: object) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(type(item) is int for item in value)
    return type(value) is int


def with_sizes(source: str, sizes: Mapping[str, Size]) -> str:
    """`source` with module-level names set to other values. Derived values follow, and no line is added."""
    edits = []
    for statement in ast.parse(source).body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            continue
        names = bound_names(statement)
        if not (changed := sorted(names & sizes.keys())):
            continue
        start, end = span(source, statement.value)
        if len(names) == 1 and _is_simple(statement):
            edits.append((start, end, repr(sizes[changed[0]])))
        else:
            end = span(source, statement)[1]
            edits.append((end, end, "".join(f"; {name} = {sizes[name]!r}" for name in changed)))
    for start, end, text in reversed(edits):
        source = source[:start] + text + source[end:]
    return source


def assigned_names(tree: ast.Module) -> dict[str, set[str]]:
    """Each name assigned at module level, with the names that its value is computed from."""
    return {
        name: used_names(statement.value)
        for statement in tree.body
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value
        for name in sorted(bound_names(statement))
    }


def statements_behind(tree: ast.Module, names: Iterable[str]) -> list[ast.stmt]:
    """The module-level statements that define `names` and all that they use in turn, in the file's order."""
    needed, found = set(names), []
    while more := [each for each in tree.body if each not in found and bound_names(each) & needed]:
        found += more
        needed.update(*(used_names(statement) for statement in more))
    return [statement for statement in tree.body if statement in found]


def used_names(node: ast.AST) -> set[str]:
    """The names that `node` reads from the scope around it."""
    used = {node.id} if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) else set()
    if isinstance(node, ast.FunctionDef):
        local = {argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)}
        local = local.union(*(bound_names(statement) for statement in node.body))
        outside = [node.args, *node.decorator_list, *filter(None, [node.returns])]
        return (used.union(*map(used_names, node.body)) - local).union(*map(used_names, outside))
    used = used.union(*map(used_names, ast.iter_child_nodes(node)))
    if isinstance(node, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        local = set().union(*(bound_names(each.target) for each in node.generators))
        return (used - local) | used_names(node.generators[0].iter)
    return used


def bound_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    if isinstance(node, ast.comprehension) or _is_main_guard(node):
        return set()
    return set().union(*map(bound_names, ast.iter_child_nodes(node)))


def imported_modules(tree: ast.AST) -> set[str]:
    """The full name of every module that an absolute import names."""
    modules = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            modules.add(node.module)
    return modules


def span(source: str, node: ast.stmt | ast.expr) -> tuple[int, int]:
    """Where `node` stands in `source`, in characters. The parser counts lines and UTF-8 bytes."""
    lines = source.split("\n")

    def offset(line: int, column: int) -> int:
        return sum(len(text) + 1 for text in lines[: line - 1]) + len(lines[line - 1].encode()[:column].decode())

    return offset(node.lineno, node.col_offset), offset(node.end_lineno or 0, node.end_col_offset or 0)


def _is_simple(statement: ast.Assign | ast.AnnAssign) -> bool:
    return isinstance(statement.targets[0] if isinstance(statement, ast.Assign) else statement.target, ast.Name)


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "__name__" in used_names(node.test)
