"""What a printed kernel's parameters are called and how its operands are addressed, in any language."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from .kernel import Access, Kernel, Operand, Term
from .launch import Argument
from .names import Names
from .poly import Dim, Poly, added, multiplied
from .values import Value

Counters = Mapping[str, Sequence[int]]  # Each variable that counts through some axes, the outermost first.


class Signature:
    """A subclass sets `outer`, the counters that each operand gets a pointer of its own for."""

    divide = "/"
    outer: Counters

    def __init__(self, kernel: Kernel, reserved: Iterable[str], dim_names: Mapping[Dim, str]) -> None:
        self.kernel, self.names, self._dim_names = kernel, Names(reserved), dim_names
        self.stored = dict(kernel.stores)
        self.results = list(dict.fromkeys(operand.value for operand in self.stored))
        self.operands = [*kernel.loads, *self.stored]
        self.kept = [axis for axis in range(kernel.last) if axis not in kernel.reduced]
        self.sizes = [self._size_name(axis) for axis in range(len(kernel.axes))]
        self._dims: dict[Dim, str] = {}

    def parameters(self) -> list[tuple[str, Argument]]:
        """Each one's name and argument. Ask once all else has been printed, since that may need more dimensions."""
        tensors = [(self.parameter_name(value), value) for value in dict.fromkeys(each.value for each in self.operands)]
        dims = [(name, Poly.of(dim)) for dim, name in self._dims.items()]
        numbers = [(self.number(term), term.detail) for term in self.kernel.terms if term.op == "scalar"]
        return [*tensors, *zip(self.sizes, self.kernel.axes, strict=True), *dims, *numbers]

    def parameter_name(self, value: Value) -> str:
        return self.names(value, "all_" * self.moves(value) + ("out" if value in self.results else value.name))

    def name(self, operand: Operand) -> str:
        if not self.moves(operand.value):
            return self.parameter_name(operand.value)
        key = operand.value, tuple(operand.strides[axis] for axes in self.outer.values() for axis in axes)
        return self.names(key, "out" if operand.value in self.results else operand.value.name)

    def number(self, term: Term) -> str:
        return self.names(
            term, "count" if term.detail.text.replace(" * ", "").strip("{}0123456789") == "" else "scalar"
        )

    def moves(self, value: Value) -> bool:
        """Whether the outer counters step through it."""
        outer = {axis for axes in self.outer.values() for axis in axes}
        return any(outer.intersection(each.axes) for each in self.operands if each.value is value)

    def moving(self) -> dict[str, Operand]:
        """One operand for each pointer that the outer counters move."""
        return {self.name(operand): operand for operand in self.operands if self.moves(operand.value)}

    def address(self, operand: Operand, inner: Counters) -> str:
        return added([self.name(operand), self.steps(operand, inner), self.amount(operand.offset)])

    def steps(self, access: Access, counters: Counters) -> str:
        """How far `access` has come."""
        parts = []
        for counter, axes in counters.items():
            strides = access.strides
            if all(strides[a] == strides[b] * self.kernel.axes[b] for a, b in itertools.pairwise(axes)):
                parts += [(counter, strides[axis]) for axis in axes[-1:]]
                continue
            for i, axis in enumerate(axes):
                index = counter + "".join(f" {self.divide} {self.sizes[later]}" for later in axes[i + 1 :])
                parts.append((f"({index} % {self.sizes[axis]})" if i else f"({index})", strides[axis]))
        return added(multiplied(index, self.amount(stride)) for index, stride in parts if stride)

    def amount(self, size: Poly) -> str:
        """In the axes' sizes where it can be. The leading one's is left out, since a block of rows has another."""
        texts = []
        for part in size.parts():
            names = []
            for axis, own in enumerate(self.kernel.axes):
                if axis != self.kernel.leading and (own.constant or 5) > 4 and (rest := part.over(own)):
                    part, names = rest, [*names, self.sizes[axis]]
            rest = part.text(lambda dim: self._dims.setdefault(dim, self.names(dim, self._dim_names.get(dim, "size"))))
            texts.append(multiplied(" * ".join(names), rest) if names else rest)
        return added(sorted(texts, key=lambda text: (text[0] == "-", text.lstrip("-").isdecimal())))

    def extent(self, axes: Iterable[int]) -> str:
        return " * ".join(self.sizes[axis] for axis in axes)

    def _size_name(self, axis: int) -> str:
        kernel = self.kernel
        if axis == kernel.last:
            return "cols"
        if kernel.contraction and axis >= self.kept[-1]:
            return "rows" if axis in self.kept else "depth" if axis == kernel.last - 1 else "keys"
        alike = self.kept if axis in self.kept else [each for each in kernel.reduced if each != kernel.last]
        stem = "depth" if axis in kernel.reduced else "batch" if kernel.contraction else "rows"
        return stem if len(alike) == 1 + bool(kernel.contraction) else self.names.fresh(f"{stem}{alike.index(axis)}")


def indented(lines: Iterable[str], levels: int = 1) -> list[str]:
    return ["    " * levels + line if line else "" for line in lines]
