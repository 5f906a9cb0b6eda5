"""From a Fusion to a Kernel: axes that move together become one, and the rest are put in order."""

import itertools
import math
from collections.abc import Iterable

from .fusion import Fusion, Separate
from .kernel import Access, Kernel, Operand, Term, cost, is_accumulated, walk
from .places import Axis, Index
from .poly import ONE, Poly

# A rough model of a CPU, in instructions, for choosing the axis that vectors run along.
LANES = 8
GATHER, SCATTER, EVERY_OTHER = 8, 12, 3
SHALLOW = 32  # Up to this many turns of the reduced loops, they can be the innermost.
FAR, CACHED = 64, 1 << 16  # Elements: of a step, and of a tensor.
ENTERING, TAIL, ACROSS_LANES = 8, 6, 14


def kernel_of(fusion: Fusion) -> Kernel:
    """Raises Separate."""
    return _Loops(fusion).kernel()


class _Loops:
    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion
        self._terms = list(walk(term for _, _, term in fusion.stores))
        self._stored = [dict(address.steps) for _, address, _ in fusion.stores]
        self._loaded = [dict(term.detail[1].steps) for term in self._terms if term.op == "load"]
        self._sizes = {axis: axis.size for axis in fusion.looped}
        self._join([dict(term.detail.steps) for term in self._terms if term.op == "position"])
        self._reduced = [axis for axis in self._sizes if axis in fusion.reduced]
        self._keys = [axis for axis in self._sizes if axis in fusion.keys]
        self._kept = [axis for axis in self._sizes if axis not in self._reduced + self._keys]
        self._kept.sort(key=lambda axis: -self._stored[0].get(axis, Poly()).magnitude)

    def kernel(self) -> Kernel:
        order = self._for_contraction() if self._fusion.contraction else self._for_vectors()
        number = {axis: i for i, axis in enumerate(order)}

        def strides(index: Index) -> tuple[Poly, ...]:
            return tuple(dict(index.steps).get(axis, Poly()) if axis else Poly() for axis in order)

        done: dict[Term, Term] = {}
        for term in self._terms:
            detail = term.detail
            if term.op == "load":
                detail = Operand(strides(detail[1]), detail[1].offset, detail[0])
            elif term.op == "position":
                detail = Access(strides(detail), detail.offset)
            axes = frozenset(number[axis] for axis in term.axes if axis in number)
            done[term] = Term(term.op, tuple(map(done.__getitem__, term.args)), axes, detail)
        stores = [(Operand(strides(at), at.offset, value), done[term]) for value, at, term in self._fusion.stores]
        reduced = sorted(number[axis] for axis in self._reduced + self._keys)
        return Kernel(tuple(self._sizes[axis] if axis else ONE for axis in order), tuple(reduced), tuple(stores))

    def _join(self, positions: list[dict[Axis, Poly]]) -> None:
        """The inner of two axes takes the outer's turns, wherever every access would step the same."""
        fusion, none, accesses = self._fusion, Poly(), self._stored + self._loaded + positions
        roles = {axis: (axis in fusion.reduced, axis in fusion.keys) for axis in self._sizes}

        def are_one(pair: tuple[Axis, ...]) -> bool:
            outer, inner = pair
            steps = ((each.get(outer, none), each.get(inner, none) * self._sizes[inner]) for each in accesses)
            return roles[outer] == roles[inner] and all(a == b for a, b in steps)

        while pair := next(filter(are_one, itertools.permutations(self._sizes, 2)), None):
            self._sizes[pair[1]] *= self._sizes.pop(pair[0])

    def _for_contraction(self) -> list[Axis | None]:
        """None stands for rows of which there is only one."""
        value, root = self._fusion.contraction, self._fusion.root
        assert value
        left, *rights = next(term for term in self._terms if term.op == value.op).args[:3]
        cols = [axis for axis in self._kept if axis in rights[-1].axes and axis not in left.axes]
        if len(self._reduced) != 1 or len(self._keys) > 1:
            raise Separate(each for each in value.args[:3] if not each.source.is_fixed)
        if len(cols) != 1:
            raise Separate(value.args[:3] if value is root else [value])
        for factor, term in zip(value.args, (left, *rights), strict=False):
            loads = [dict(each.detail[1].steps) for each in walk([term]) if each.op == "load"]
            near = {*self._reduced, *self._keys, *(term.axes - (left.axes & rights[-1].axes))}
            if sum(len(each) > 2 and all(each.get(axis) != ONE for axis in near) for each in loads) > 1:
                raise Separate([factor.source])  # Its batch is innermost, and it is better gathered once.
        shared = [axis for axis in self._kept if not any(axis in each.axes for each in rights)]
        rows = max(shared, key=lambda axis: self._sizes[axis].magnitude, default=None)
        return [*(axis for axis in self._kept if axis not in (rows, *cols)), rows, *self._keys, *self._reduced, *cols]

    def _for_vectors(self) -> list[Axis | None]:
        is_shallow = self._count(self._reduced) <= SHALLOW and not self._fusion.for_gpu
        has_picks = any(term.op == "pick" for term in self._terms)
        choices = self._reduced if has_picks and not is_shallow else [*self._reduced[::-1], *self._kept[::-1]]
        if not choices:
            return [None]
        last = min(choices, key=self._cost)
        widest = max(self._loaded, key=self._count, default={})
        reduced = sorted(self._reduced, key=lambda axis: -widest.get(axis, Poly()).magnitude)
        # Where vectors are gathered, the next turn should find the same cache lines.
        is_gathered = last in widest and widest[last] != ONE
        kept = sorted(self._kept, key=lambda axis: is_gathered and widest.get(axis) == ONE)
        return [*(axis for axis in kept + reduced if axis is not last), last]

    def _cost(self, axis: Axis) -> float:
        """Of the whole kernel, with vectors along `axis`."""
        size, total = max(1, self._sizes[axis].at()), self._count(self._sizes)
        if self._fusion.for_gpu:
            loads = self._moving(self._loaded, axis, GATHER) - sum(axis in each for each in self._loaded)
            return loads + self._moving(self._stored, axis, SCATTER) + (size < 32) / 2
        whole = [each for each in self._stored if self._count(each) == total]
        results = [each for each in self._stored if self._count(each) != total]
        once = [term for term in self._terms if self._reduced and term.axes.isdisjoint(self._reduced)]
        memory = self._moving(self._loaded, axis, GATHER) + self._moving(whole, axis, SCATTER)
        vectors, rows = math.ceil(size / LANES), self._count(self._kept)
        stretch = vectors * (memory + cost(self._terms) - cost(once)) + ENTERING + TAIL * bool(size % LANES)
        if axis in self._reduced:
            ending = rows * (cost(once) + ACROSS_LANES * sum(map(is_accumulated, once)))
        else:
            ending = rows / size * vectors * (cost(once) + self._moving(results, axis, SCATTER))
        return total / size * stretch + ending

    def _moving(self, accesses: Iterable[dict[Axis, Poly]], axis: Axis, apart: int) -> int:
        """What one vector of each costs to load or store. `apart` is for one whose lanes are not neighbours."""
        total = 0
        for each in (access for access in accesses if axis in access):
            step = abs(each[axis].at())
            is_far = step >= FAR and self._count(each) > CACHED  # Each lane then misses the cache.
            total += 1 if step == 1 else EVERY_OTHER if (step, apart) == (2, GATHER) else apart * (5 if is_far else 1)
        return total

    def _count(self, axes: Iterable[Axis]) -> int:
        return Poly.product(self._sizes[axis] for axis in axes if axis in self._sizes).at()
