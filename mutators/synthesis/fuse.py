"""Cutting a Graph into kernels and calls.

A kernel grows backwards from a value that must exist in memory. It takes in every pointwise step, and every
reduction that runs over the same axis as the first that it met, or else one matrix product.
"""

import itertools
from collections.abc import Iterable

from .graph import LEAVES, NUMBERS, REDUCTIONS, Dim, Graph, Value, is_unit, values_in
from .kernel import Kernel, Operand, Term

Place = tuple[int | None, ...]  # For each dimension of a value, the axis of the kernel that runs along it.
Step = Kernel | Value  # A Value is made by PyTorch.

MAX_DEPTH = 120  # Of one kernel's expression. It keeps builds short and Python's stack shallow.


class _Separate(Exception):
    """These values must each be the root of a kernel of their own."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.values = set(values)


def fuse(graph: Graph, staged: bool, own_products: bool) -> list[Step]:
    """The steps in order. `staged` gives every reduction and product a kernel to itself."""
    roots = {value for value in graph.values if staged and value.op in REDUCTIONS | {"product"}}
    calls = {value for value in graph.values if value.op == "product" and not own_products}
    while True:
        try:
            return _plan(graph, roots, calls)
        except _Separate as separate:
            assert not separate.values <= roots, "each attempt must separate something new"
            roots |= separate.values


def _plan(graph: Graph, roots: set[Value], calls: set[Value]) -> list[Step]:
    needed = set(values_in(graph.result))
    steps: list[Step] = []
    stored: set[Value] = set()  # By a later kernel, along with its root.
    spent: set[Value] = set()  # Reductions and products, which must not be computed twice.
    for value in reversed(graph.values):
        if value not in needed or value in stored or value.op in ("input", "weight"):
            continue
        if value.op == "call" or value in calls or _is_plain_view(value, roots | calls):
            steps.append(value)
            wants = set(values_in([value.call.args, value.call.kwargs] if value.call else value.args))
        else:
            fusion = _Fusion(value, roots | calls, needed - stored)
            if twice := fusion.heavy & spent:
                raise _Separate(twice)
            steps.append(kernel := fusion.kernel())
            spent |= fusion.heavy
            wants = {operand.value for operand in kernel.loads} | set(kernel.product.args if kernel.product else ())
            stored |= {operand.value for operand, _ in kernel.stores} - wants
        if too_late := wants & stored:
            raise _Separate(too_late)
        needed |= wants
    return steps[::-1]


def _is_plain_view(value: Value, in_memory: set[Value]) -> bool:
    """A view that PyTorch can make without a copy: of a tensor that exists anyway."""
    if value.op != "view" or not value.call:
        return False
    source = value.args[0]
    return source.op in LEAVES or source in in_memory or _is_plain_view(source, in_memory)


class _Fusion:
    """Gathers one kernel. Its axes are first one for each dimension; `kernel` then joins those that move together."""

    def __init__(self, root: Value, in_memory: set[Value], needed: set[Value]) -> None:
        self._root, self._in_memory, self._needed = root, in_memory - {root}, needed
        self._sizes: list[Dim] = []
        place = tuple(None if is_unit(dim) else self._new_axis(dim) for dim in root.shape)
        self._order = _axes(place)  # As they lie in memory.
        self._reduced: tuple[int, ...] = ()
        self._product: Value | None = None
        self._terms: dict[tuple[Value, Place], Term] = {}
        self.heavy: set[Value] = set()
        self._term(root, place, 0)

    def kernel(self) -> Kernel:
        kept = tuple(axis for axis in self._order if axis not in self._reduced)
        loads = [key for key, term in self._terms.items() if term.op == "load" and term.detail[0] is key[0]]
        loaded = {value for value, _ in loads}
        stores = {
            value: (place, term)
            for (value, place), term in self._terms.items()
            if value in self._needed - loaded and _axes(place) in (self._order, kept) and self._is_computed(value)
        }
        runs = self._runs([*loads, *((value, place) for value, (place, _) in stores.items())], loaded)
        number = {axis: i for i, run in enumerate(runs) for axis in run}
        if len({number[axis] for axis in self._reduced}) > 1:  # An operand varies along only part of what is reduced.
            reductions = [value for value in self.heavy if value.op in REDUCTIONS]
            raise _Separate([*reductions, *(value.args[0] for value in reductions)])

        def joined(axes: Iterable[int]) -> tuple[int, ...]:
            return tuple(sorted({number[axis] for axis in axes}))

        done: dict[Term, Term] = {}

        def rebuilt(term: Term) -> Term:
            if term not in done:
                detail = term.detail
                if term.op == "load":
                    axes = joined(term.axes)
                    detail = Operand(detail[0], axes, len(axes) > 1 and _is_strided(detail[0]))
                done[term] = Term(term.op, tuple(map(rebuilt, term.args)), frozenset(joined(term.axes)), detail)
            return done[term]

        return Kernel(
            tuple(tuple(self._sizes[axis] for axis in run) for run in runs) or ((),),
            number[self._reduced[0]] if self._reduced else None,
            tuple((Operand(value, joined(_axes(place))), rebuilt(term)) for value, (place, term) in stores.items()),
            self._product,
        )

    def _is_computed(self, value: Value) -> bool:
        return value is self._root or not _is_plain_view(value, self._in_memory)

    def _runs(self, operands: list[tuple[Value, Place]], loaded: set[Value]) -> list[list[int]]:
        runs = [[axis] for axis in self._order[:1]]
        for outer, inner in itertools.pairwise(self._order):
            together = (outer in self._reduced) == (inner in self._reduced)
            together &= all((outer in place) == (inner in place) for _, place in operands)
            if self._product and inner == self._order[-1]:
                together = False
            if inner not in self._reduced:
                together &= all(_is_dense(value, place, outer, inner) for value, place in operands if value in loaded)
            if together:
                runs[-1].append(inner)
            else:
                runs.append([inner])
        return runs

    def _new_axis(self, size: Dim) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def _term(self, value: Value, place: Place, depth: int) -> Term:
        if (value, place) not in self._terms:
            if value.op in NUMBERS:
                term = Term(value.op, detail=value.detail)
            elif value.op in LEAVES or value in self._in_memory:
                term = None
            elif depth > MAX_DEPTH:
                raise _Separate([value])
            else:
                term = self._computed(value, place, depth + 1)
            self._terms[value, place] = term or Term("load", (), frozenset(_axes(place)), (value, place))
        return self._terms[value, place]

    def _computed(self, value: Value, place: Place, depth: int) -> Term | None:
        """None if it does not fit into this kernel."""
        if value.op == "view":
            return self._term(value.args[0], tuple(None if i is None else place[i] for i in value.detail), depth)
        if value.op == "product":
            if self._product or self._reduced or _axes(place) != self._order:
                return None
            self._product = value
            self.heavy.add(value)
            return Term("product", (), frozenset(self._order))
        if value.op in REDUCTIONS:
            if self._product or not (inner := self._reduction_place(value, place)):
                return None
            self.heavy.add(value)
            args = [self._term(value.args[0], inner, depth), *(self._term(v, place, depth) for v in value.args[1:])]
            return Term(value.op, tuple(args), frozenset(_axes(place)), value.detail)
        args = tuple(self._term(each, _broadcast(each, place), depth) for each in value.args)
        if value.op == "div" and args[1].axes < args[0].axes:  # One division for a whole row, not for each element.
            inverse = Term("div", (Term("constant", detail=1.0), args[1]), args[1].axes)
            return Term("mul", (args[0], inverse), args[0].axes)
        return args[0] if value.op == "copy" else Term(value.op, args, frozenset().union(*(a.axes for a in args)))

    def _reduction_place(self, value: Value, place: Place) -> Place | None:
        """Where the reduction's argument lies, if it runs over exactly this kernel's axes."""
        shape = value.args[0].shape
        positions = (len(shape) - 1,) if value.op == "pick" else value.detail
        free = tuple(axis for axis in self._order if axis not in place)
        grows = not free and not self._reduced
        if grows:
            free = tuple(self._new_axis(shape[i]) for i in positions)
        if [self._sizes[axis] for axis in free] != [shape[i] for i in positions] or self._reduced not in ((), free):
            return None
        inner = tuple(free[positions.index(i)] if i in positions else axis for i, axis in enumerate(place))
        if not grows and _axes(inner) != self._order:
            return None
        self._order, self._reduced = _axes(inner), free
        return inner


def _axes(place: Place) -> tuple[int, ...]:
    return tuple(axis for axis in place if axis is not None)


def _broadcast(value: Value, place: Place) -> Place:
    aligned = place[len(place) - len(value.shape) :]
    return tuple(None if is_unit(dim) else axis for dim, axis in zip(value.shape, aligned, strict=True))


def _is_strided(value: Value) -> bool:
    """Whether it was traced as dense rows with gaps between them, as a slice is. It is then read where it lies."""
    wide = [(dim[0], stride) for dim, stride in zip(value.shape, value.strides or (), strict=False) if dim[0] > 1]
    gaps = any(stride != size * inner for (_, stride), (size, inner) in itertools.pairwise(wide))
    return gaps and wide[-1][1] == 1


def _is_dense(value: Value, place: Place, outer: int, inner: int) -> bool:
    if outer not in place or inner not in place or not value.strides or not _is_strided(value):
        return True
    i, j = place.index(outer), place.index(inner)
    return value.strides[i] == value.strides[j] * value.shape[j][0]
