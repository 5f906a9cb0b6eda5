"""What C++ and CUDA functions share: parameters, and loads and stores on a library's `vec`."""

from collections.abc import Iterable, Mapping, Sequence

import torch

from ..block import Block, Expression, constant
from ..kernel import Kernel, Operand, Term
from ..launch import Argument, Packed
from ..poly import ONE, Dim, Poly, added, multiplied
from ..signature import Counters, Signature, indented
from ..values import Code, Value

_TYPES = {
    torch.float32: "float",
    torch.float16: "half",
    torch.bfloat16: "bfloat16",
    torch.bool: "bool",
    torch.uint8: "unsigned char",
    torch.int8: "signed char",
    torch.int32: "int",
    torch.int64: "long",
}
RESERVED = (
    "and asm auto bool break case catch char class const continue default delete do double else enum explicit export "
    "extern false float for friend goto if inline int linux long mutable namespace new not operator or private "
    "protected public register requires return short signed sizeof static struct switch template this throw true try "
    "typedef typename union unix unsigned using virtual void volatile while xor compl "
    "simd abs accumulate any at_least at_most bfloat16 bits broadcast ceil_div copysign cos detail each erf exp expm1 "
    "fence floor half inside load log log1p mask max maximum min minimum padded position prefetch rsqrt select sigmoid "
    "sin splat sqrt store store_one stream strided tanh transposed vec "
    "i i0 i1 i2 i3 i4 i5 b b0 b1 b2 b3 j k k0 k1 k2 k3 n rows cols depth keys batch begin end top bottom team failed "
    "blocks sums taken e element as_bfloat16 as_half difference"
).split()


class VectorFunction(Signature):
    """Its loops give a position `j` on the axis `along`, and the counters `outer` and `inner` for the others."""

    streams = False
    streaming_store = "stream"
    inner: Counters

    def __init__(self, kernel: Kernel, reserved: Iterable[str], dim_names: Mapping[Dim, str]) -> None:
        super().__init__(kernel, reserved, dim_names)
        self.along = kernel.last

    def block(self, known: Mapping[Term, Expression]) -> Block:
        return Block(self.names, known, self.leaf)

    def leaf(self, term: Term, args: list[Expression]) -> Expression:
        if term.op == "constant":
            return constant(term.detail)
        if term.op == "position":
            return self._position(term)
        if term.op != "load":
            return Expression(self.number(term), is_scalar=True)
        mask = [each.text for each in args]
        if self.along not in term.axes:
            return Expression(f"broadcast({', '.join([self.address(term.detail, self.inner), *mask])})")
        return Expression(f"load({', '.join([self._vectors(term.detail), 'j', *mask])})")

    def store(self, operand: Operand, value: Expression) -> str:
        if self.along not in operand.axes:
            return f"store_one({self.address(operand, self.inner)}, {value.vector});"
        streams = self.streams and operand.strides[self.along] == ONE
        return f"{self.streaming_store if streams else 'store'}({self._vectors(operand)}, j, {value.vector});"

    def declaration(self, name: str, argument: Argument, qualifier: str = "") -> str:
        return declaration(name, argument, argument in self.results, qualifier)

    def pointers(self) -> list[str]:
        def start(operand: Operand) -> str:
            return added([self.parameter_name(operand.value), self.steps(operand, self.outer)])

        return [f"{self.declaration(name, each.value)} = {start(each)};" for name, each in self.moving().items()]

    def element(self, operand: Operand) -> str:
        return f"*{address}" if (address := self.address(operand, {})).isidentifier() else f"*({address})"

    def _vectors(self, operand: Operand) -> str:
        address, stride = self.address(operand, self.inner), operand.strides[self.along]
        if stride == ONE:
            return address
        return f"strided({address}, {self.amount(stride) if stride.constant is None else stride.constant})"

    def _position(self, term: Term) -> Expression:
        access = term.detail
        start = added([self.steps(access, {**self.outer, **self.inner}), self.amount(access.offset)])
        if self.along not in term.axes:
            return Expression(f"float({start})", is_scalar=True)
        stride = self.amount(access.strides[self.along])
        lanes = multiplied("position(j)", stride if stride in ("1", "-1") else f"float({stride})")
        return Expression(lanes, 3) if start == "0" else Expression(f"{lanes} + float({start})", 2)


def declaration(name: str, argument: Argument, is_written: bool, qualifier: str = "") -> str:
    if isinstance(argument, Poly | Code):
        return f"{'long' if isinstance(argument, Poly) else 'float'} {name}"
    value: Value = argument.value if isinstance(argument, Packed) else argument
    return f"{'' if is_written else 'const '}{element_type(value.dtype)}*{qualifier} {name}"


def element_type(dtype: torch.dtype | None) -> str:
    assert dtype
    return _TYPES[dtype]


def each(head: str, bounds: str, body: Sequence[str]) -> list[str]:
    """`body` for each position `j`."""
    head = f"{head}({bounds}{', ' if bounds else ''}[&](auto j) {{"
    return [f"{head} {body[0]} }});"] if len(body) == 1 else [head, *indented(body), "});"]


def nested(heads: Sequence[str], body: Sequence[str]) -> list[str]:
    """Loops, each the whole body of the one before."""
    if not heads:
        return list(body)
    lines = ["    " * level + head for level, head in enumerate(heads)]
    return [*lines[:-1], f"{lines[-1]} {{", *indented(body, len(heads)), "    " * (len(heads) - 1) + "}"]


def counted(counter: str, size: str, step: str = "") -> str:
    return f"for (long {counter} = 0; {counter} < {size}; {counter}{f' += {step}' if step else '++'})"
