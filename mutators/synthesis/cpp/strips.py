"""Kernels whose vectors run across what they keep: pointwise chains, and reductions and scans over outer axes."""

from ..block import Block, Expression
from ..kernel import Kernel, Term, is_accumulated, is_mask, walk
from ..loops import SHALLOW
from ..passes import Pass, passes, row_results
from ..poly import ONE
from ..values import SCANS
from .function import counted, each, nested
from .passing import Passing
from .threaded import Function, Setting

JOINS = {"sum": "Adding", "max": "Largest", "min": "Smallest", "cumsum": "Adding", "cumprod": "Multiplying"}


class Strips(Function):
    """Each task is a stretch of the last axis, from `begin` to `end`."""

    step = "CHUNK"

    def stretch(self) -> list[str]:
        raise NotImplementedError

    def body(self) -> list[str]:
        heads = [*self.loops(self.outer), counted("begin", "cols", self.step)]
        grain = "ceil_div(CHUNK, cols + 1)" if self.outer and self.step == "CHUNK" else ""
        return self.in_parallel(
            [], heads, [f"long end = min(begin + {self.step}, cols);", *self.pointers(), *self.stretch()], grain
        )


class Pointwise(Strips):
    def stretch(self) -> list[str]:
        outside = self.block({})
        outside.hoist(self.stored.values(), [self.kernel.last])
        inside = self.block(outside.known)
        inside.compute(self.stored.values())
        stores = [self.store(operand, inside.known[term]) for operand, term in self.kernel.stores]
        if self.kernel.axes[-1] == ONE:  # Every operand is a single number.
            return outside.lines + stores
        ahead = [f"prefetch({self.address(each, {})} + AHEAD, j);" for each in self.streaming(self.operands)]
        self.unroll *= len(stores) <= 2
        return outside.lines + self.each("begin, end", ahead + inside.lines + stores)


class Windows(Strips, Passing):
    """Few turns of the reduced loops, which are then the innermost."""

    def __init__(self, kernel: Kernel, setting: Setting) -> None:
        super().__init__(kernel, setting)
        self._passes, self._kept = passes(kernel), []
        self.step = "STRIP" if not self.outer else "CHUNK"

    def leaf(self, term: Term, args: list[Expression]) -> Expression:
        return Expression(self._add(term, args[0])[:-1]) if term.op in SCANS else super().leaf(term, args)

    def stretch(self) -> list[str]:
        column = self.block({})
        for number, this in enumerate(self._passes):
            _, body = self._pass_body(column, number, this)
            for term in [*this.reductions, *scans_in(this, column)]:
                kind, first = ("LaneSum", "{}") if self._is_long(term) else ("vec", f"splat({JOINS[term.op]}::start)")
                start = f"{self._running(term)} = {first};"
                column.lines.append(start if f"{kind} {start}" in column.lines else f"{kind} {start}")
            column.lines += nested(self.loops(self.inner), body)
            for term in this.reductions:
                column.known[term] = Expression(self._running(term) + ".result()" * self._is_long(term))
        self._before(column, [term for _, term in row_results(self.kernel)])
        column.compute(term for _, term in row_results(self.kernel))
        stores = [self.store(operand, column.known[term]) for operand, term in row_results(self.kernel)]
        return each("each", "begin, end", column.lines + stores)

    def _pick(self, row: Block, term: Term) -> None:
        element, labels = term.args
        self._before(row, [element])
        row.compute([labels], named=[labels])
        label, inside = row.known[labels].text, self.block(row.known)
        inside.compute([element])
        row.define(term, Expression("{}"), name="picked")
        picked, is_counted = row.known[term].text, "" if term.detail is None else f" & ({label} != {term.detail}.0f)"
        choice = f"{picked} = select(({label} == float(k)){is_counted}, {inside.known[element].vector}, {picked});"
        row.lines += nested(self.loops(self.inner), [*inside.lines, choice])
        row.lines.append(f"if (any((({label} < 0.0f) | ({label} >= float(depth))){is_counted})) failed = true;")

    def _is_long(self, term: Term) -> bool:
        return JOINS[term.op] == "Adding" and not self.is_never_longer(SHALLOW)

    def _add(self, term: Term, value: Expression) -> str:
        if self._is_long(term):
            return f"{self._running(term)}.add({value.vector});"
        return f"{self._running(term)} = {JOINS[term.op]}::join({self._running(term)}, {value.vector});"


class Columns(Strips):
    """Many turns: memory is read in order, and the results of a strip of columns are small arrays."""

    step = "STRIP"

    def leaf(self, term: Term, args: list[Expression]) -> Expression:
        return Expression(self._accumulation(term, args[0])) if term.op in SCANS else super().leaf(term, args)

    def stretch(self) -> list[str]:
        lines, results = [], self.block({})
        for this in passes(self.kernel):
            lines += self._per_column(this, results)
            running = [*this.reductions, *scans_in(this, results)]
            for term in running:
                name, is_sum = self._array(term), JOINS[term.op] == "Adding"
                declared = f"StripSum<STRIP> {name};" if is_sum else f"alignas(64) float {name}[STRIP];"
                lines += [declared] if declared not in lines else []
                start = f"for (float& element : {name}) element = {JOINS[term.op]}::start;"
                lines.append(f"{name}.start(begin, end);" if is_sum else start)
            turn = self.block(results.known)
            turn.hoist(this.roots, [self.kernel.last])
            inside = self.block(turn.known)
            inside.compute(this.roots)
            inside.lines += [f"{self._accumulation(term, inside.known[term.args[0]])};" for term in this.reductions]
            inside.lines += [self.store(operand, inside.known[term]) for operand, term in this.stores]
            body = turn.lines + self.each("begin, end", self._prefetches(this, results) + inside.lines)
            body += [f"{self._array(term)}.end_turn();" for term in running if JOINS[term.op] == "Adding"]
            lines += nested(self.loops(self.inner), body)
            for term in this.reductions:
                name = self._array(term)
                results.known[term] = Expression(
                    f"{name}.result(j)" if term.op == "sum" else f"load({name} - begin, j)"
                )
        if stores := row_results(self.kernel):
            results.compute(term for _, term in stores)
            lines += each(
                "each", "begin, end", results.lines + [self.store(to, results.known[term]) for to, term in stores]
            )
        return lines

    def _per_column(self, this: Pass, results: Block) -> list[str]:
        """Fill an array with each value that `this` pass takes from earlier ones, so that no turn computes it."""
        reduced = self.kernel.reduced
        varying = [term for term in walk(this.roots, stop=results.known) if not term.axes.isdisjoint(reduced)]
        taken = [
            term
            for term in dict.fromkeys(arg for user in varying for arg in user.args if arg.axes.isdisjoint(reduced))
            if any(map(is_accumulated, walk([term]))) and not is_mask(term) and not is_accumulated(term)
            if (term, "column") not in self.names
        ]
        if not taken:
            return []
        block, names = self.block(results.known), {term: self.names((term, "column"), "by_column") for term in taken}
        block.compute(taken)
        stores = [f"store({name} + j.at - begin, {block.known[term].vector});" for term, name in names.items()]
        results.known |= {term: Expression(f"load({name} - begin, j)") for term, name in names.items()}
        arrays = ", ".join(f"{name}[STRIP]" for name in names.values())
        return [f"alignas(64) float {arrays};", *each("each", "begin, end", block.lines + stores)]

    def _array(self, term: Term) -> str:
        return self.names((term, "strip"), f"strip_{term.op}")

    def _accumulation(self, term: Term, value: Expression) -> str:
        if JOINS[term.op] == "Adding":
            return f"{self._array(term)}.add({value.vector}, j)"
        return f"accumulate<{JOINS[term.op]}>({self._array(term)} - begin, j, {value.vector})"

    def _prefetches(self, this: Pass, results: Block) -> list[str]:
        loads = [term.detail for term in walk(this.roots, stop=results.known) if term.op == "load"]
        *others, (counter, axes) = self.inner.items()
        return [
            f"prefetch({self.address(each, {**dict(others), f'({counter} + 4)': axes})}, j);"
            for each in self.streaming(loads)
        ]


def columns(kernel: Kernel, setting: Setting) -> Function:
    return (Windows if kernel.size(kernel.reduced) <= SHALLOW else Columns)(kernel, setting)


def scans_in(this: Pass, before: Block) -> list[Term]:
    return [term for term in walk(this.roots, stop=before.known) if term.op in SCANS]
