"""What the C++ functions of all kernel families share: parameters, addresses and the split among threads."""

from collections.abc import Iterable, Mapping, Sequence

import torch

from ..kernel import Kernel, Operand, Term
from ..names import Names
from ..schedule import Schedule
from .terms import Block, Expression, constant

_TYPES = {
    torch.float32: "float",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.bool: "bool",
    torch.int64: "long",
}
_RESERVED = [
    "and",
    "asm",
    "auto",
    "bool",
    "break",
    "case",
    "catch",
    "char",
    "class",
    "const",
    "continue",
    "default",
    "delete",
    "do",
    "double",
    "else",
    "enum",
    "explicit",
    "export",
    "extern",
    "false",
    "float",
    "for",
    "friend",
    "goto",
    "if",
    "inline",
    "int",
    "linux",
    "long",
    "mutable",
    "namespace",
    "new",
    "not",
    "operator",
    "or",
    "private",
    "protected",
    "public",
    "register",
    "requires",
    "return",
    "short",
    "signed",
    "sizeof",
    "static",
    "struct",
    "switch",
    "template",
    "this",
    "throw",
    "true",
    "try",
    "typedef",
    "typename",
    "union",
    "unix",
    "unsigned",
    "using",
    "virtual",
    "void",
    "volatile",
    "while",
    "xor",
    "compl",
    "simd",
    "abs",
    "at_least",
    "at_most",
    "bfloat16",
    "bits",
    "broadcast",
    "ceil_div",
    "copysign",
    "detail",
    "each",
    "erf",
    "exp",
    "expm1",
    "fence",
    "half",
    "inside",
    "load",
    "log",
    "log1p",
    "mask",
    "maximum",
    "min",
    "minimum",
    "padded",
    "prefetch",
    "rsqrt",
    "select",
    "sigmoid",
    "splat",
    "sqrt",
    "store",
    "store_one",
    "stream",
    "tanh",
    "vec",
    "i",
    "j",
    "k",
    "r",
    "v",
    "t",
    "rows",
    "cols",
    "depth",
    "task",
    "chunks",
    "begin",
    "end",
    "team",
    "failed",
    "left",
    "right",
    "packed",
    "panel",
    "panels",
    "block",
    "blocks",
    "top",
    "tile",
    "height",
    "multiply",
    "outer",
]
FEW_ELEMENTS = 8192  # Waking threads for fewer costs more than it saves.


class Function:
    """The base of a family's printer. A family fills its template with what `context` gives."""

    def __init__(self, kernel: Kernel, schedule: Schedule, is_main: bool) -> None:
        self.kernel, self.schedule = kernel, schedule
        self.names = Names(_RESERVED)
        self.stored = dict(kernel.stores)
        self.operands = [*kernel.loads, *self.stored]
        self.outer = [axis for axis in range(kernel.last) if axis != kernel.reduced]
        self.sizes = [self._size_name(axis) for axis in range(len(kernel.axes))]
        is_small = not is_main and kernel.size(range(len(kernel.axes))) < FEW_ELEMENTS
        self.threads = "serial" if is_small else schedule.threads
        self.prefetches = schedule.vector and schedule.memory != "plain" and not is_small
        self.streams = self.prefetches and schedule.memory == "stream"

    def context(self) -> dict[str, object]:
        return {
            "parameters": self._parameters(),
            "outer": " * ".join(self.sizes[axis] for axis in self.outer),
            "threads": self.threads,
            "streams": self.streams,
            "prefetches": self.prefetches,
            "pointers": self._pointers(),
        }

    def name(self, operand: Operand) -> str:
        return self.names(operand, "out" if operand in self.stored else operand.value.name)

    def block(self, known: Mapping[Term, Expression]) -> Block:
        return Block(self.names, known, self.leaf)

    def leaf(self, term: Term) -> Expression:
        if term.op == "constant":
            return constant(term.detail)
        if term.op != "load":
            return Expression(self.names(term, term.op), is_scalar=True)
        address = self.address(term.detail)
        return Expression(f"load({address}, j)" if self.kernel.last in term.axes else f"broadcast({address})")

    def address(self, operand: Operand) -> str:
        return self.name(operand)

    def store(self, operand: Operand, value: Expression) -> str:
        if self.kernel.last not in operand.axes:
            return f"store_one({self.address(operand)}, {value.vector});"
        return f"{'stream' if self.streams else 'store'}({self.address(operand)}, j, {value.vector});"

    def hoist(self, block: Block, roots: Iterable[Term], axis: int, terms: Sequence[Term]) -> None:
        """Compute in `block`, outside a loop over `axis`, what `terms` need that does not vary along it."""
        wanted = [each for term in terms if axis in term.axes for each in term.args] + list(roots)
        fixed = [term for term in wanted if axis not in term.axes]
        block.compute(fixed, named=fixed)

    def stride(self, operand: Operand, axis: int) -> str:
        later = operand.axes[operand.axes.index(axis) + 1 :]
        if operand.is_strided and later:
            return self.names((operand, axis), f"{self.name(operand)}_stride")
        return " * ".join(self.sizes[each] for each in later)

    def moves(self, operand: Operand) -> bool:
        """Whether each turn of the outer loop is at another place in it."""
        return any(axis in self.outer for axis in operand.axes)

    def _size_name(self, axis: int) -> str:
        if axis in (self.kernel.last, self.kernel.reduced):
            return "cols" if axis == self.kernel.last else "depth"
        return "rows" if len(self.outer) == 1 else self.names.fresh(f"rows{axis}")

    def _type(self, operand: Operand) -> str:
        assert operand.value.dtype
        return f"{'' if operand in self.stored else 'const '}{_TYPES[operand.value.dtype]}*"

    def _parameter_name(self, operand: Operand) -> str:
        return self.names((operand, "all"), f"all_{self.name(operand)}") if self.moves(operand) else self.name(operand)

    def _parameters(self) -> list[str]:
        parameters = []
        for operand in self.operands:
            parameters.append(f"{self._type(operand)} {self._parameter_name(operand)}")
            if operand.is_strided:
                parameters += [f"long {self.stride(operand, axis)}" for axis in operand.axes[:-1]]
        parameters += [f"long {size}" for size in self.sizes]
        return parameters + [f"float {self.leaf(term).text}" for term in self.kernel.numbers]

    def _pointers(self) -> list[str]:
        """Each operand at turn `i` of the outer loop, which runs over all outer axes as one."""
        index = {}
        for position, axis in enumerate(self.outer):
            divisions = "".join(f" / {self.sizes[later]}" for later in self.outer[position + 1 :])
            index[axis] = f"i{divisions}" + (f" % {self.sizes[axis]}" if position else "")
        lines = []
        for operand in filter(self.moves, self.operands):
            parts = [(index[axis], self.stride(operand, axis)) for axis in operand.axes if axis in index]
            if list(operand.axes[: len(self.outer)]) == self.outer and not operand.is_strided:
                parts = [("i", parts[-1][1])]
            offset = " + ".join(" * ".join(filter(None, part)) for part in parts)
            lines.append(f"{self._type(operand)} {self.name(operand)} = {self._parameter_name(operand)} + {offset};")
        return lines


def loop(bounds: str, body: Sequence[str]) -> list[str]:
    """`body` for each position `j`."""
    if len(body) == 1:
        return [f"each<UNROLL>({bounds}, [&](auto j) {{ {body[0]} }});"]
    return [f"each<UNROLL>({bounds}, [&](auto j) {{", *indented(body), "});"]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
