"""What a printed kernel's parameters are called and how its operands are addressed, in any language."""

from collections.abc import Iterable, Sequence

from .kernel import Kernel, Operand, Term
from .names import Names


class Signature:
    """A kernel runs over its `outer` axes as one, with the index `i`."""

    divide = "/"

    def __init__(self, kernel: Kernel, reserved: Iterable[str]) -> None:
        self.kernel, self.names = kernel, Names(reserved)
        self.stored = dict(kernel.stores)
        self.operands = [*kernel.loads, *self.stored]
        self.outer = [axis for axis in range(kernel.last) if axis != kernel.reduced]
        self.sizes = [self._size_name(axis) for axis in range(len(kernel.axes))]

    def name(self, operand: Operand) -> str:
        return self.names(operand, "out" if operand in self.stored else operand.value.name)

    def parameter_name(self, operand: Operand) -> str:
        return self.names((operand, "all"), f"all_{self.name(operand)}") if self.moves(operand) else self.name(operand)

    def parameters(self) -> list[tuple[str, Operand | type]]:
        """Each one's name, with its operand or its type, in the order that the host passes them."""
        found: list[tuple[str, Operand | type]] = []
        for operand in self.operands:
            found.append((self.parameter_name(operand), operand))
            found += [(self.stride(operand, axis), int) for axis in operand.axes[:-1] if operand.is_strided]
        found += [(size, int) for size in self.sizes]
        return found + [(self.number(term), float) for term in self.kernel.numbers]

    def number(self, term: Term) -> str:
        return self.names(term, term.op)

    def stride(self, operand: Operand, axis: int) -> str:
        later = operand.axes[operand.axes.index(axis) + 1 :]
        if operand.is_strided and later:
            return self.names((operand, axis), f"{self.name(operand)}_stride")
        return " * ".join(self.sizes[each] for each in later)

    def moves(self, operand: Operand) -> bool:
        """Whether each value of `i` is at another place in it."""
        return any(axis in self.outer for axis in operand.axes)

    def offset(self, operand: Operand) -> str:
        """Of the place that `i` stands for."""
        index = {}
        for position, axis in enumerate(self.outer):
            divisions = "".join(f" {self.divide} {self.sizes[later]}" for later in self.outer[position + 1 :])
            index[axis] = f"i{divisions}" + (f" % {self.sizes[axis]}" if position else "")
        parts = [(index[axis], self.stride(operand, axis)) for axis in operand.axes if axis in index]
        if parts and list(operand.axes[: len(self.outer)]) == self.outer and not operand.is_strided:
            parts = [("i", parts[-1][1])]
        return " + ".join(" * ".join(filter(None, part)) for part in parts)

    def extent(self, axes: Sequence[int]) -> str:
        return " * ".join(self.sizes[axis] for axis in axes)

    def _size_name(self, axis: int) -> str:
        if axis in (self.kernel.last, self.kernel.reduced):
            return "cols" if axis == self.kernel.last else "depth"
        return "rows" if len(self.outer) == 1 else self.names.fresh(f"rows{axis}")


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]
