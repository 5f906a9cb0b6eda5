"""Kernels that pass over one axis several times: along rows, or down columns."""

from collections.abc import Iterable

from ..block import Block, Expression
from ..kernel import Kernel, Term, walk
from ..passes import Pass, cost, passes, worth_keeping
from ..signature import indented
from .function import FEW_ELEMENTS, Function, loop
from .passing import Passing
from .schedule import CppSchedule

READING_BACK = 4  # What keeping a value costs, in the units of `cost`.


class Rows(Function, Passing):
    """The reduced axis is the one in memory order. Vectors run along it, and a row's results are broadcast."""

    def __init__(self, kernel: Kernel, schedule: CppSchedule, is_main: bool) -> None:
        super().__init__(kernel, schedule, is_main)
        if not self.outer and self.threads != "serial":  # There is one row, so threads can only share it.
            self.threads = "cooperative" if kernel.size([kernel.last]) >= FEW_ELEMENTS else "serial"
        self._passes = passes(kernel)
        self._fixed = [term for term in kernel.terms if kernel.last not in term.axes]
        self._kept = worth_keeping(kernel, self._passes, READING_BACK) if schedule.keep else []

    def context(self) -> dict[str, object]:
        context = super().context()
        row = self.block({})
        for number, each in enumerate(self._passes):
            self._pass(row, number, each)
        results = [(operand, term) for operand, term in self.kernel.stores if self.kernel.last not in operand.axes]
        self._before(row, [term for _, term in results])
        guard = "if (team.leads()) " if self.threads == "cooperative" else ""
        row.lines += [guard + self.store(operand, row.known[term]) for operand, term in results]
        picks = any(term.op == "pick" for term in self._fixed)
        return context | {"body": row.lines, "scratch": [self._buffer(term) for term in self._kept], "picks": picks}

    def _pick(self, row: Block, term: Term) -> None:
        element, labels = term.args
        self._before(row, [element])
        inside = self.block(row.known)
        inside.compute([element])
        label = self.names((term, "label"), "label")
        row.lines.append(f"long {label} = *{self.name(labels.detail)};")
        row.define(term, Expression("{}"), name="picked")
        found = [f"Part j{{{label}, 1}};", *inside.lines]
        found.append(f"{row.known[term].text} = splat(({inside.known[element].vector})[0]);")
        row.lines += [f"if ({label} != {term.detail}) {{", f"    if ({label} >= 0 && {label} < cols) {{"]
        row.lines += [*indented(indented(found)), "    } else {", "        failed = true;", "    }", "}"]

    def _pass(self, row: Block, number: int, this: Pass) -> None:
        body, totals = self._pass_body(row, number, this)
        row.lines += ["", *(f"{term.op.title()}<UNROLL> {name};" for term, name in totals.items())]
        row.lines += loop("begin, end" if self.threads == "cooperative" else "cols", self._prefetches(number) + body)
        for term, name in totals.items():
            result = f"team.result({name})" if self.threads == "cooperative" else f"{name}.result()"
            row.define(term, Expression(result), name=f"row_{term.op}")

    def _prefetches(self, number: int) -> list[str]:
        """Memory would idle while a row is worked on in cache, so the busiest pass fetches what comes next."""

        def busiest(numbers: range) -> int | None:
            work = {n: walk(self._passes[n].roots, [*self._fixed, *self._saved_before(n)]) for n in numbers}
            return max(numbers, key=lambda n: cost(work[n]), default=None)

        lines = []
        for operand in self.operands if self.prefetches else []:
            if len(operand.axes) < len(self.kernel.axes) or (self.streams and operand in self.stored):
                continue
            if operand in self.stored:
                own = next(n for n, each in enumerate(self._passes) if operand in dict(each.stores))
                chosen, ahead = busiest(range(own)), ""
            else:
                own, chosen = 0, busiest(range(1, len(self._passes))) if self.outer else None
                ahead = f" + {self.stride(operand, self.outer[-1])}" if self.outer else ""
            if chosen is None:
                chosen, ahead = own, " + AHEAD"
            if chosen == number:
                lines.append(f"prefetch({self.name(operand)}{ahead}, j);")
        return lines


class Columns(Function):
    """The reduced axis is an outer one. Vectors run across a strip of columns, whose results are small arrays."""

    _JOINS = {"sum": "Adding", "max": "Largest", "min": "Smallest"}  # noqa: RUF012

    def context(self) -> dict[str, object]:
        context, lines = super().context(), []
        results: dict[Term, Expression] = {}
        for this in passes(self.kernel):
            arrays = {term: self.names((term, "strip"), f"strip_{term.op}") for term in this.reductions}
            for term, name in arrays.items():
                lines += [f"alignas(64) float {name}[STRIP];"]
                lines += [f"for (float& v : {name}) v = {self._JOINS[term.op]}::start;"]
            inside = self.block(results)
            inside.compute(this.roots)
            for term, name in arrays.items():
                results[term] = Expression(f"load({name} - begin, j)")
                joined = f"{self._JOINS[term.op]}::join({results[term].text}, {inside.known[term.args[0]].vector})"
                inside.lines.append(f"store({name} - begin, j, {joined});")
            inside.lines += [self.store(operand, inside.known[term]) for operand, term in this.stores]
            body = self._prefetches(this, results) + inside.lines
            lines += ["for (long k = 0; k < depth; k++) {", *indented(loop("begin, end", body)), "}"]
        if stores := [
            (operand, term) for operand, term in self.kernel.stores if self.kernel.reduced not in operand.axes
        ]:
            inside = self.block(results)
            inside.compute(term for _, term in stores)
            lines += loop("begin, end", inside.lines + [self.store(each, inside.known[term]) for each, term in stores])
        return context | {"body": lines}

    def _prefetches(self, this: Pass, results: Iterable[Term]) -> list[str]:
        loads = [term.detail for term in walk(this.roots, stop=results) if term.op == "load"]
        whole = [each for each in loads if {self.kernel.reduced, self.kernel.last} <= set(each.axes)]
        return [f"prefetch({self.address(each, '(k + 4)')}, j);" for each in whole] if self.prefetches else []
