"""What the C++ functions of all kernel families share: parameters, addresses and the split among threads."""

from collections.abc import Mapping, Sequence

import torch

from ..block import Block, Expression, constant
from ..kernel import Kernel, Operand, Term
from ..signature import Signature, indented
from .schedule import CppSchedule

_TYPES = {
    torch.float32: "float",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.bool: "bool",
    torch.int64: "long",
}
_NUMBERS: dict[type, str] = {int: "long", float: "float"}
RESERVED = (
    "and asm auto bool break case catch char class const continue default delete do double else enum explicit export "
    "extern false float for friend goto if inline int linux long mutable namespace new not operator or private "
    "protected public register requires return short signed sizeof static struct switch template this throw true try "
    "typedef typename union unix unsigned using virtual void volatile while xor compl "
    "simd abs at_least at_most bfloat16 bits broadcast ceil_div copysign detail each erf exp expm1 fence half inside "
    "load log log1p mask maximum min minimum padded prefetch rsqrt select sigmoid splat sqrt store store_one stream "
    "tanh vec i j k r v t rows cols depth task chunks begin end team failed left right packed panel panels block "
    "blocks top tile height multiply outer"
).split()
FEW_ELEMENTS = 8192  # Waking threads for fewer costs more than it saves.


class VectorFunction(Signature):
    """A function in C++ on a library's `vec`, whose loops give a position `j` along the last axis."""

    streams = False

    def block(self, known: Mapping[Term, Expression]) -> Block:
        return Block(self.names, known, self.leaf)

    def leaf(self, term: Term) -> Expression:
        if term.op == "constant":
            return constant(term.detail)
        if term.op != "load":
            return Expression(self.number(term), is_scalar=True)
        address = self.address(term.detail)
        return Expression(f"load({address}, j)" if self.kernel.last in term.axes else f"broadcast({address})")

    def address(self, operand: Operand, turn: str = "k") -> str:
        """A reduced axis that is not the last has the index `k`."""
        if (axis := self.kernel.reduced) in (None, self.kernel.last) or axis not in operand.axes:
            return self.name(operand)
        return f"{self.name(operand)} + {' * '.join(filter(None, [turn, self.stride(operand, axis)]))}"

    def store(self, operand: Operand, value: Expression) -> str:
        if self.kernel.last not in operand.axes:
            return f"store_one({self.address(operand)}, {value.vector});"
        return f"{'stream' if self.streams else 'store'}({self.address(operand)}, j, {value.vector});"

    def declarations(self, qualifier: str = "") -> list[str]:
        return [
            f"{self.pointer(kind)}{qualifier} {name}" if isinstance(kind, Operand) else f"{_NUMBERS[kind]} {name}"
            for name, kind in self.parameters()
        ]

    def pointers(self) -> list[str]:
        return [
            f"{self.pointer(operand)} {self.name(operand)} = {self.parameter_name(operand)} + {self.offset(operand)};"
            for operand in filter(self.moves, self.operands)
        ]

    def pointer(self, operand: Operand) -> str:
        return f"{'' if operand in self.stored else 'const '}{element_type(operand.value.dtype)}*"


class Function(VectorFunction):
    """The base of a family's printer. A family fills its template with what `context` gives."""

    def __init__(self, kernel: Kernel, schedule: CppSchedule, is_main: bool) -> None:
        super().__init__(kernel, RESERVED)
        self.schedule = schedule
        is_small = not is_main and kernel.size(range(len(kernel.axes))) < FEW_ELEMENTS
        self.threads = "serial" if is_small else schedule.threads
        self.prefetches = schedule.vector and schedule.memory != "plain" and not is_small
        self.streams = self.prefetches and schedule.memory == "stream"

    def context(self) -> dict[str, object]:
        return {
            "parameters": self.declarations(),
            "outer": self.extent(self.outer),
            "threads": self.threads,
            "streams": self.streams,
            "prefetches": self.prefetches,
            "pointers": self.pointers(),
        }


def element_type(dtype: torch.dtype | None) -> str:
    assert dtype
    return _TYPES[dtype]


def loop(bounds: str, body: Sequence[str], each: str = "each<UNROLL>") -> list[str]:
    """`body` for each position `j`."""
    head = f"{each}({bounds}{', ' if bounds else ''}[&](auto j) {{"
    return [f"{head} {body[0]} }});"] if len(body) == 1 else [head, *indented(body), "});"]
