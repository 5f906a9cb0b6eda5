"""Leaving out comments and docstrings, which a project's text search would take for code. Code is never changed."""

import ast
import io
import itertools
import re
import tokenize

from ...tasks.formats.code import Edit, edited
from ...tasks.source import span

_Documented = ast.Module | ast.ClassDef | ast.FunctionDef
_C_TOKENS = re.compile(r'"(?:\\.|[^"\\\n])*"|(//[^\n\\]*(?=\n)|/\*(?:[^*\\]|\*(?!/))*\*/)')  # A string, or a comment.


def without_docstrings(tree: ast.Module) -> str:
    """Its comments go too."""
    for node in ast.walk(tree):
        if isinstance(node, _Documented) and ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Expr(ast.Constant(...))]
    return ast.unparse(tree) + "\n"


def without_comments_on(word: str, source: str) -> str:
    """Without the comments and docstrings that hold `word`, in Python and in the C++ or CUDA of its strings."""
    edits: list[Edit] = []
    starts = [0, *itertools.accumulate(len(line) + 1 for line in source.split("\n"))]
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.COMMENT:
            start = starts[token.start[0] - 1] + token.start[1]
            edits.append((start, start + len(token.string), ""))
    tree = ast.parse(source)
    docstrings = [node.body[0] for node in ast.walk(tree) if isinstance(node, _Documented) and ast.get_docstring(node)]
    edits += [(*span(source, docstring), '""') for docstring in docstrings]
    for node in ast.walk(tree):
        match node:
            case ast.Assign(value=ast.Constant(str(text)) as value) | ast.Call(args=[ast.Constant(str(text)) as value]):
                start, end = span(source, value)
                # Only where the text stands verbatim, so that no escape or quote can be cut.
                if re.search(r'extern "C"|__global__|__device__', text) and (at := source.find(text, start, end)) >= 0:
                    comments = [found for found in _C_TOKENS.finditer(text) if found[1]]
                    edits += [(at + found.start(), at + found.end(), " ") for found in comments]
    return edited(source, [edit for edit in edits if word in source[edit[0] : edit[1]].lower()])
