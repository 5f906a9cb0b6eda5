"""Kernels with no reduction: plain pointwise chains, and a matrix product with its epilogue."""

from ..block import Expression
from ..kernel import Term
from .function import Function, loop


class Pointwise(Function):
    def context(self) -> dict[str, object]:
        return super().context() | {"body": self._body()}

    def _body(self) -> list[str]:
        last = self.kernel.last
        outside = self.block({})
        outside.hoist(self.stored.values(), last)
        inside = self.block(outside.known)
        inside.compute(self.stored.values())
        stores = [self.store(operand, inside.known[term]) for operand, term in self.kernel.stores]
        if not self.kernel.axes[last]:  # Every operand is a single number.
            return outside.lines + stores
        return outside.lines + loop("begin, end", self._prefetches() + inside.lines + stores)

    def _prefetches(self) -> list[str]:
        whole = [each for each in self.operands if len(each.axes) == len(self.kernel.axes)]
        wanted = [each for each in whole if not (self.streams and each in self.stored)]
        return [f"prefetch({self.name(each)} + AHEAD, j);" for each in wanted] if self.prefetches else []


class Product(Pointwise):
    def leaf(self, term: Term) -> Expression:
        return Expression("load(tile[r] - begin, j)") if term.op == "product" else super().leaf(term)

    def _body(self) -> list[str]:
        return [line.replace("each<UNROLL>", "each") for line in super()._body()]

    def _prefetches(self) -> list[str]:
        return []
