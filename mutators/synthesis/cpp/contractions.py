"""Matrix products and attention, on simd_product.h. Earlier steps are fused into packing, later ones into storing."""

import itertools
from collections.abc import Sequence

from ..block import Expression
from ..kernel import Kernel, Term, walk
from ..launch import Argument, Packed
from ..loops import CACHED
from ..poly import ONE, Poly
from ..signature import indented
from ..sizes import Sizes
from .function import counted, each, nested
from .threaded import Function, Setting, counters

LINES_AHEAD = 6


class Contraction(Function):
    """Each task is a block of the result, whose raw values `sums` holds for the epilogue."""

    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        super().__init__(kernel, setting)
        assert kernel.contraction
        self.term, (*self.batch, self.rows), self.depth = kernel.contraction, self.kept, kernel.last - 1
        self.outer, self.inner = counters("b", self.batch), {}

    def factor(self, term: Term, line: tuple[str, int], along: tuple[str, int]) -> list[str]:
        """A lambda for `term`'s vectors in one line. If memory lies the other way, it is read so and transposed."""
        loads = [each.detail for each in walk([term]) if each.op == "load"]
        gathered = [sum(each.strides[axis] not in (ONE, Poly()) for each in loads) for _, axis in (along, line)]
        is_transposed = gathered[1] < gathered[0]
        (counter, axis), (_, self.along) = (along, line) if is_transposed else (line, along)
        self.inner = {counter: [axis]}
        is_large = [self.kernel.size(each.axes) > CACHED and each.value not in self.setting.in_cache for each in loads]
        ahead = [
            f"prefetch({self.address(each, {f'({counter} + {LINES_AHEAD})': [axis]})}, j);"
            for each in itertools.compress(loads, is_large)
            if self.prefetches and each.strides[self.along] == ONE and axis in each.axes and not is_transposed
        ]
        text = "\n".join(self.lambda_of(term, f"long {counter}, auto j", ahead))
        return (f"transposed({text})" if is_transposed else text).split("\n")

    def lambda_of(self, term: Term, parameters: str, first: Sequence[str] = ()) -> list[str]:
        block = self.block({})
        block.compute([term])
        body = [*first, *block.lines, f"return {block.known[term].vector};"]
        head = f"[&]({parameters}) {{"
        return [f"{head} {body[0]} }}"] if len(body) == 1 else [head, *indented(body), "}"]

    def call(self, head: str, arguments: Sequence[list[str]]) -> list[str]:
        lines = [line for each in arguments for line in [*each[:-1], each[-1] + ","]]
        return [head, *indented([*lines[:-1], lines[-1][:-1] + ");"], 2)]

    def epilogue(self, bounds: str) -> list[str]:
        self.along, self.inner = self.kernel.last, {"i": [self.rows]}
        row = self.block({self.term: Expression("load(sums.row(i), j)")})
        row.hoist(self.stored.values(), [self.along])
        inside = self.block(row.known)
        inside.compute(self.stored.values())
        body = inside.lines + [self.store(operand, inside.known[term]) for operand, term in self.kernel.stores]
        return nested(["for (long i = top; i < bottom; i++)"], row.lines + each("each", bounds, body))


class Product(Contraction):
    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        super().__init__(kernel, setting)
        self.packed = _packed_factor(kernel, setting.sizes)
        if self.packed:
            others = walk([self.term.args[0], *self.stored.values()], below=[self.term])
            self.operands = [*dict.fromkeys(term.detail for term in others if term.op == "load"), *self.stored]

    def parameters(self) -> list[tuple[str, Argument]]:
        return [*([(self.names(self.packed, "packed"), self.packed)] if self.packed else []), *super().parameters()]

    def body(self) -> list[str]:
        left = self.factor(self.term.args[0], ("i", self.rows), ("k", self.depth))
        if self.packed:
            right = [self.names(self.packed, "packed")]
        else:
            right = self.factor(self.term.args[1], ("k", self.depth), ("n", self.kernel.last))
        task = [
            "long bottom = min(top + blocks.height, rows), end = min(begin + blocks.width, cols);",
            *self.pointers(),
        ]
        task += self.call("sums.multiply(top, bottom, begin, end, depth,", [left, right]) + self.epilogue("begin, end")
        heads = [
            *self.loops(self.outer),
            counted("top", "rows", "blocks.height"),
            counted("begin", "cols", "blocks.width"),
        ]
        threads = "1" if self.threads == "serial" else "omp_get_max_threads()"
        blocks = (
            f"Tiling::Blocks blocks({self.extent(self.batch) or 1}, rows, cols, BLOCK_ROWS, BLOCK_COLS, {threads});"
        )
        return [blocks, *self.in_parallel(["Tiling::Sums sums(blocks, depth);"], heads, task)]


class Attention(Contraction):
    def body(self) -> list[str]:
        query, key, value, bias, *position = self.term.args
        keys, depth = self.depth - 1, ("k", self.depth)
        factors = [
            self.factor(query, depth, ("i", self.rows)),
            self.factor(key, ("n", keys), depth),
            self.factor(value, ("n", keys), ("e", self.kernel.last)),
        ]
        self.along, self.inner = self.rows, {"n": [keys]}
        factors.append(self.lambda_of(bias, "long n, auto j"))
        # Later keys can be skipped only if a row's number is its query's position.
        at = position[0].detail if position and position[0].op == "position" else None
        is_causal = bool(at and at.axes == (self.rows,) and at.strides[self.rows] == ONE and not at.offset)
        task = ["long bottom = min(top + BLOCK_QUERIES, rows);", *self.pointers()]
        task += self.call(f"sums.attend(top, bottom, keys, /* is_causal */ {str(is_causal).lower()},", factors)
        heads = [*self.loops(self.outer), counted("top", "rows", "BLOCK_QUERIES")]
        own = "Attention<QUERY_VECTORS, BLOCK_KEYS> sums(min(rows, BLOCK_QUERIES), depth, cols);"
        return self.in_parallel([own], heads, task + self.epilogue("cols"))


def _packed_factor(kernel: Kernel, sizes: Sizes) -> Packed | None:
    """A product's right factor, if it is one matrix of weights."""
    right = kernel.contraction and kernel.contraction.args[1]
    if not right or right.op != "load" or right.args or not right.detail.value.is_fixed:
        return None
    operand, axes = right.detail, (kernel.last - 1, kernel.last)
    if operand.axes != axes or min(operand.strides[axis].at() for axis in axes) < 0:
        return None
    packed = Packed(operand.value, (kernel.axes[-2], kernel.axes[-1]), operand.strides[-2:], operand.offset)
    return packed if packed.is_fixed(sizes) else None
