"""Kernels as CUDA C++, on gpu.cuh's vectors and teams."""

from ..block import Block, Expression
from ..cpp.function import RESERVED, element_type, loop
from ..cpp.passing import Passing
from ..kernel import Kernel, Operand, Term
from ..names import PYTHON_WORDS
from ..passes import Pass, passes, shifted_sums, worth_keeping
from ..signature import indented
from .schedule import GpuSchedule

_RESERVED = "gpu aligned smaller widen pack shared_row phase partials weight sums c n l chunk teams grid shared".split()
MOST_SHARED = 96 << 10  # Every architecture from sm_80 on allows this much.
SHORT_ROW = 1024  # A pointwise kernel gives a shorter one a warp, not a block.


class CudaFunction(Passing):
    def __init__(self, kernel: Kernel, schedule: GpuSchedule, is_main: bool) -> None:
        super().__init__(kernel, [*RESERVED, *PYTHON_WORDS, *_RESERVED])
        self.streams = schedule.memory == "stream" and is_main
        self._is_rows = kernel.family == "rows"
        way = schedule.reduction_of(kernel, is_main) if kernel.reduced is not None else None
        self._splits = way == "split" and self._is_rows
        is_short = bool(self.outer) and kernel.size([kernel.last]) < SHORT_ROW
        self._by_warp = is_short if way is None else schedule.is_by_warp(kernel, is_main) and not self._splits
        self._online = shifted_sums(kernel) if way == "online" else {}
        self._passes = passes(kernel, self._online) if way else []
        self._partials = [term for each in self._passes for term in each.reductions] if self._splits else []
        kept = worth_keeping(kernel, self._passes, 1) if way == "resident" and not self._by_warp else []
        self._kept = kept if 4 * len(kept) * (kernel.size([kernel.last]) + 8) <= MOST_SHARED else []

    def context(self) -> dict[str, object]:
        kernel = self.kernel
        along = [self.name(each) for each in self.operands if kernel.last in each.axes]
        factors = [element_type(each.dtype) for each in kernel.product.args] if kernel.product else []
        return {
            "declarations": self.declarations(" __restrict__"),
            "parameters": [name for name, _ in self.parameters()],
            "factors": factors,
            "count": self.extent(self.outer) or "1",
            "by_warp": self._by_warp,
            "pointers": self.pointers(),
            "aligned": f"aligned({', '.join(along)})",
            "kept": [self._buffer(term) for term in self._kept],
            "most_shared": MOST_SHARED,
            "partials": len(self._partials),
            "phases": len(self._passes) + bool(self._partials and self._passes[-1].reductions),
            "body": self._reduction() if kernel.reduced is not None else self._pointwise(),
        }

    def leaf(self, term: Term) -> Expression:
        return Expression("splat(sums[r][c])") if term.op == "product" else super().leaf(term)

    def _pointwise(self) -> list[str]:
        outside = self.block({})
        if not self.kernel.product:
            outside.hoist(self.stored.values(), self.kernel.last)
        inside = self.block(outside.known)
        inside.compute(self.stored.values())
        body = inside.lines + [self.store(operand, inside.known[term]) for operand, term in self.kernel.stores]
        return outside.lines + (body if self.kernel.product else loop("", body, "team.each<UNROLL>"))

    def _reduction(self) -> list[str]:
        row = self.block({})
        for number, each in enumerate(self._passes):
            self._pass(row, number, each)
        results = [(operand, term) for operand, term in self.kernel.stores if self.kernel.reduced not in operand.axes]
        self._before(row, [term for _, term in results])
        return row.lines + [f"if (team.leads()) {self.store(operand, row.known[term])}" for operand, term in results]

    def _pass(self, row: Block, number: int, this: Pass) -> None:
        body, totals = self._pass_body(row, number, this)
        lines = [f"{'Online' if term in self._online else term.op.title()} {name};" for term, name in totals.items()]
        if self._is_rows:
            lines += loop("", body, "team.each<UNROLL>")
        else:
            lines += [
                "#pragma unroll 4",
                "for (long k = team.first; k < depth; k += team.DEPTH) {",
                *indented(body),
                "}",
            ]
        if self._splits:
            self._as_phase(row, number, lines, totals)
            return
        row.lines += ["", *lines]
        for term, name in totals.items():
            total = self._online.get(term)
            row.define(term, Expression(f"team.result({name}{'.largest' if total else ''})"), name=f"row_{term.op}")
            if total:
                row.define(total, Expression(f"team.result({name}.sum_below({row.known[term].text}))"), name="row_sum")

    def _as_phase(self, row: Block, number: int, lines: list[str], totals: dict[Term, str]) -> None:
        """One launch makes the pass and publishes each block's results. Later launches gather them."""
        places = {
            term: f"partials + (i * {len(self._partials)} + {self._partials.index(term)}) * SPLITS" for term in totals
        }
        lines += [f"team.publish({name}, {places[term]});" for term, name in totals.items()]
        lines += ["return;"] if totals else []
        row.lines += ["", f"if (phase == {number}) {{", *indented(lines), "}"]
        for term, place in places.items():
            row.define(term, Expression(f"team.gather<{term.op.title()}>({place}, SPLITS)"), name=f"row_{term.op}")

    def _pick(self, row: Block, term: Term) -> None:
        """A label out of range gives NaN."""
        element, labels = term.args
        self._before(row, [element])
        inside = self.block(row.known)
        inside.compute([element])
        label = self.names((term, "label"), "label")
        row.lines.append(f"long {label} = *{self.name(labels.detail)};")
        row.define(term, Expression(f"splat({label} == {term.detail} ? 0.0f : QNAN)"), name="picked")
        found = [f"At<1> j{{{label}}};", *inside.lines, f"{row.known[term].text} = {inside.known[element].vector};"]
        row.lines += [f"if ({label} != {term.detail} && {label} >= 0 && {label} < cols) {{", *indented(found), "}"]


def widest_lanes(operands: list[Operand]) -> int:
    """So that the narrowest large operand moves 16 bytes at a time."""
    most = max(len(each.axes) for each in operands)
    sizes = [each.value.dtype.itemsize for each in operands if len(each.axes) == most and each.value.dtype]
    return 8 if 2 in sizes else 4
