"""Kernels as Triton. A program has a column `i` of outer places, and a row `j` along the reduced or last axis."""

import math
from collections.abc import Mapping

import torch

from ..block import ATOM, Block, Expression
from ..kernel import Kernel, Operand, Term, walk
from ..names import PYTHON_WORDS
from ..passes import Pass, passes, shifted_sums
from ..signature import Signature, indented
from .schedule import GpuSchedule

_RESERVED = (
    "tl triton libdevice i j k rows cols depth count live within inside start begin end share shares partials "
    "left weight product tile group first step span maximum minimum largest smallest online ceil_div index_type "
    "phase grid"
).split()
_FUNCTIONS = {name: f"tl.{name}" for name in ("abs", "exp", "log", "erf", "rsqrt", "sigmoid", "where")}
_FUNCTIONS |= {name: f"libdevice.{name}" for name in ("tanh", "expm1", "log1p")} | {"sqrt": "tl.sqrt_rn"}
# Not globals: Triton compares those at every launch, and a NaN never equals itself.
_INF, _NAN = 'float("inf")', 'float("nan")'
_FIRST = {"sum": "0.0", "max": f"-{_INF}", "min": _INF}


class TritonBlock(Block):
    def function(self, op: str, args: list[Expression]) -> Expression:
        if op in ("at_least", "at_most"):
            op = "maximum" if op == "at_least" else "minimum"
        texts = [each.text if op == "where" or i else self.tensor(each) for i, each in enumerate(args)]
        return Expression(f"{_FUNCTIONS.get(op, op)}({', '.join(texts)})")

    def tensor(self, expression: Expression) -> str:
        return f"tl.cast({expression.text}, tl.float32)" if expression.is_scalar else expression.text

    def statement(self, kind: str, name: str, text: str) -> str:
        return f"{name} = {text}"


class TritonFunction(Signature):
    divide = "//"

    def __init__(self, kernel: Kernel, schedule: GpuSchedule, is_main: bool) -> None:
        super().__init__(kernel, [*PYTHON_WORDS, *_RESERVED])
        self._schedule, self._is_main = schedule, is_main
        self._across = kernel.last if kernel.product else kernel.reduced
        self.outer = [axis for axis in range(len(kernel.axes)) if axis != self._across]
        self._way = schedule.reduction_of(kernel, is_main) if kernel.reduced is not None else None
        self._shifted = shifted_sums(kernel)
        self._online = self._shifted if self._way == "online" else {}
        self._passes = passes(kernel, self._online) if self._way else []
        self._results = [(each, term) for each, term in kernel.stores if self._across not in each.axes]
        self._partials = [term for each in self._passes for term in each.reductions]

    def moves(self, operand: Operand) -> bool:
        return super().moves(operand) or (operand in self.stored and not operand.axes)

    def context(self) -> dict[str, object]:
        kernel, parameters = self.kernel, self.parameters()
        pointers = [
            f"{self.name(each)} = {self.parameter_name(each)} + {self.offset(each) or 'i'}"
            for each in filter(self.moves, self.operands)
        ]
        return {
            "parameters": [name for name, _ in parameters],
            "arguments": [f"float({name})" if kind is float else name for name, kind in parameters],
            "count": self.extent(self.outer) or "1",
            "across": "" if self._across is None else self.sizes[self._across],
            "total": self.extent(range(len(kernel.axes))),
            "is_strided": any(each.is_strided for each in self.operands),
            "way": self._way,
            "team": "warp" if self._schedule.is_by_warp(kernel, self._is_main) else "block",
            "vector": self._schedule.vector,
            "is_main": self._is_main,
            "partials": len(self._partials),
            "passes": len(self._passes),
            "phases": len(self._passes) + bool(self._results),
            "body": pointers + (self._split() if self._way == "split" else self._whole()),
        }

    def _whole(self) -> list[str]:
        row = self._block({})
        for each in self._passes:
            self._pass(row, each)
        rest = self._results if self._way else list(self.kernel.stores)
        self._before(row, [term for _, term in rest])
        row.compute(term for _, term in rest)
        return row.lines + [self._store(each, row.known[term]) for each, term in rest]

    def _split(self) -> list[str]:
        """Each phase gathers what earlier ones left in `partials`."""
        lines = []
        for phase, each in enumerate([*self._passes, *[Pass([], self._results)] * bool(self._results)]):
            row = self._block({})
            for term in filter(self._partials.__contains__, walk(each.roots, below=self._partials)):
                parts = f"tl.load({self._partial(term)} + shares, live)"
                row.define(term, Expression(self._reduced(term, parts)), name=f"row_{term.op}")
            if phase < len(self._passes):
                self._pass(row, each)
                row.lines += [
                    f"tl.store({self._partial(term)} + tl.program_id(1), {row.known[term].text}, live)"
                    for term in each.reductions
                ]
            else:
                self._before(row, each.roots)
                row.lines += [self._store(operand, row.known[term]) for operand, term in each.stores]
            lines += [f"if PHASE == {phase}:", *indented(row.lines)]
        return lines

    def _partial(self, term: Term) -> str:
        count, number = len(self._partials), self._partials.index(term)
        return "partials + i * SPLITS" if count == 1 else f"partials + (i * {count} + {number}) * SPLITS"

    def _pass(self, row: Block, this: Pass) -> None:
        self._before(row, this.roots)
        inside = row if self._way == "resident" else self._block(row.known)
        inside.compute(this.roots, named=self._needed_later(this) if inside is row else ())
        inside.lines += [self._store(operand, inside.known[term]) for operand, term in this.stores]
        masked = {
            term: f"tl.where(within, {inside.known[term.args[0]].text}, {_FIRST[term.op]})" for term in this.reductions
        }
        if inside is row:
            for term, values in masked.items():
                row.define(term, Expression(self._reduced(term, values)), name=f"row_{term.op}")
            return
        for term, values in masked.items():
            if total := self._online.get(term):
                row.define(term, Expression(f"tl.full([SPAN, 1], -{_INF}, tl.float32)"), name="row_max")
                row.define(total, Expression("tl.zeros([SPAN, 1], tl.float32)"), name="row_sum")
                both = f"{row.known[term].text}, {row.known[total].text}"
                inside.lines.append(f"{both} = online({both}, {values})")
            else:
                name = self._running(term)
                row.lines.append(f"{name} = tl.full([SPAN, STEP], {_FIRST[term.op]}, tl.float32)")
                inside.lines.append(
                    f"{name} += {values}" if term.op == "sum" else f"{name} = {term.op}imum({name}, {values})"
                )
        across = self.sizes[self._across or 0]
        bounds = "begin, end" if self._way == "split" else f"0, {across}"
        head = ["j = start + tl.arange(0, STEP)[None, :]", f"within = j < {across}"]
        row.lines += [f"for start in range({bounds}, STEP):", *indented(head + inside.lines)]
        for term in masked:
            if term not in self._online:
                row.define(term, Expression(self._reduced(term, self._running(term))), name=f"row_{term.op}")

    def _needed_later(self, this: Pass) -> list[Term]:
        own = set(walk(this.roots))
        later = [arg for term in self.kernel.terms if term not in own | {*this.reductions} for arg in term.args]
        return [term for term in later if term in own]

    def _running(self, term: Term) -> str:
        return self.names((term, "running"), f"running_{term.op}")

    def _reduced(self, term: Term, values: str) -> str:
        if term.op == "sum" or term in self._shifted:
            return f"tl.{term.op}({values}, 1, keep_dims=True)"
        return f"{'largest' if term.op == 'max' else 'smallest'}({values})"

    def _before(self, row: Block, roots: list[Term]) -> None:
        if self._way and self._across is not None:
            for term in walk(roots, stop=row.known):
                if term.op == "pick":
                    self._pick(row, term)
            row.hoist(roots, self._across)

    def _pick(self, row: Block, term: Term) -> None:
        """The element is computed anew at the label. One out of range gives NaN."""
        element, labels = term.args
        self._before(row, [element])
        label, valid = self.names((term, "label"), "label"), self.names((term, "valid"), "valid")
        row.lines.append(f"{label} = tl.where(live, {self._load(labels.detail)}, -1)")
        row.lines.append(f"{valid} = ({label} >= 0) & ({label} < cols)")
        fixed = {each: known for each, known in row.known.items() if self._across not in each.axes}
        at = TritonBlock(self.names, fixed, lambda each: self._leaf(each, label, valid), scope=term)
        at.compute([element])
        row.lines += at.lines
        picked = f"tl.where({label} == {term.detail}, 0.0, tl.where({valid}, {at.known[element].text}, {_NAN}))"
        row.define(term, Expression(picked), name="picked")

    def _block(self, known: Mapping[Term, Expression]) -> Block:
        return TritonBlock(self.names, known, self._leaf)

    def _leaf(self, term: Term, j: str = "j", mask: str = "") -> Expression:
        if term.op == "constant":
            size = abs(term.detail)
            text = _NAN if math.isnan(size) else _INF if size > 3.4028235e38 else repr(size)
            return Expression(f"-{text}", ATOM - 1, True) if term.detail < 0 else Expression(text, is_scalar=True)
        if term.op == "product":
            return Expression("product")
        if term.op != "load":
            return Expression(self.number(term), is_scalar=True)
        is_ready = term.detail.value.dtype in (torch.float32, torch.bool)
        return Expression(self._load(term.detail, j, mask) + ("" if is_ready else ".to(tl.float32)"))

    def _load(self, operand: Operand, j: str = "j", mask: str = "") -> str:
        return f"tl.load({', '.join(filter(None, [self._address(operand, j), mask or self._mask(operand)]))})"

    def _store(self, operand: Operand, value: Expression) -> str:
        streams = self._schedule.memory == "stream" and self._is_main and len(operand.axes) == len(self.kernel.axes)
        hint = ', cache_modifier=".cs"' * streams
        return f"tl.store({self._address(operand, 'j')}, {value.text}, {self._mask(operand)}{hint})"

    def _address(self, operand: Operand, j: str) -> str:
        if self._across is None or self._across not in operand.axes:
            return self.name(operand)
        stride = self.stride(operand, self._across)
        return f"{self.name(operand)} + {f'{j}.to(INDEX) * {stride}' if stride else j}"

    def _mask(self, operand: Operand) -> str:
        return " & ".join(["live"] * self.moves(operand) + ["within"] * (self._across in operand.axes))
