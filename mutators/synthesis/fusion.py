"""Gathering one kernel's terms.

A kernel grows backwards from a value that must exist in memory. It sees through layouts, and takes in every pointwise
step. Of steps with loops of their own it takes one contraction, or else all that run over the same axes as the first.
"""

import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from .emitter import groups
from .graph import Graph
from .kernel import UNFUSED, Term, is_accumulated, walk
from .places import Axes, Axis, Index, Place, axes_of, counting, flat
from .poly import ONE, Poly, is_unit
from .values import COMPARISONS, COSTLY, HEAVY, LEAVES, REDUCTIONS, ROUNDINGS, SCANS, Code, Value

MAX_DEPTH = 100  # Of one kernel's expression. It keeps builds short and Python's stack shallow.
MOST_PLACES = 2  # At which one turn of a kernel computes a value. A stencil of stencils would multiply them.
MOST_REPEATS = 8  # Of a costly value that is broadcast.
_STEPS = {*COMPARISONS, "floor"}
_JOINS = {"sum": "add", "max": "maximum", "min": "minimum"}


class Separate(Exception):
    """These values must each be the root of a kernel of their own."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.values = set(values)


@dataclass(frozen=True)
class Context:
    """What holds for all the terms below one."""

    turns: Mapping[Axis, int] = field(default_factory=dict)
    mask: Term | None = None  # Where it is false, the place may lie outside its tensor.
    depth: int = 0
    is_decisive: bool = False  # The value goes straight into a comparison or a floor.

    def within(self, turns: Mapping[Axis, int] | None = None, mask: Term | None = None) -> "Context":
        return Context({**self.turns, **(turns or {})}, mask or self.mask, self.depth + 1, self.is_decisive)


class Fusion:
    """One attempt at a kernel. Raises Again and Separate. A load's detail is here a Value and an Index."""

    def __init__(self, root: Value, in_memory: Collection[Value], axes: Axes, graph: Graph, for_gpu: bool) -> None:
        self.root, self.axes, self.for_gpu = root, axes, for_gpu
        self._in_memory, self._sizes, self._orders = in_memory, graph.sizes, graph.memory.orders
        self.reduced: list[Axis] = []
        self.keys: list[Axis] = []  # Of attention.
        self.contraction: Value | None = None
        self.computed: dict[tuple[Value, Place, Term | None], Term] = {}
        self._places = Counter[Value]()
        self._made: dict[tuple, Term] = {}
        axes.all.clear()
        place = tuple(axes.along(axes.new((root, i), size)) for i, size in enumerate(self._shape(root)))
        self.stores = [
            (root, self.address(root, place).at(turns), _to_store(root, self._term(root, place, Context(turns))))
            for turns in list(axes.turns(axes.all))
        ]
        self._require_few_repeats()

    @property
    def heavy(self) -> set[Value]:
        return {value for value in self._places if value.op in HEAVY}

    @property
    def loads(self) -> list[Term]:
        return [term for term in walk(term for _, _, term in self.stores) if term.op == "load"]

    @property
    def looped(self) -> list[Axis]:
        return [axis for axis in self.axes.all if not self.axes.is_unrolled(axis)]

    def address(self, value: Value, place: Place) -> Index:
        shape, order = self._shape(value), self._orders.get(value, range(len(place)))
        return flat([place[i] for i in order], [shape[i] for i in order])

    def also_store(self, wanted: Collection[Value]) -> None:
        """Those of which it computes every element once anyway."""
        kept = {axis for axis in self.looped if axis not in self.reduced + self.keys}
        for (value, place, mask), term in self.computed.items():
            if value in wanted and value is not self.root and self._places[value] == self.axes.copies == 1 and not mask:
                is_whole = place == tuple(counting(index.axes) for index in place)
                is_whole &= [Poly.product(axis.size for axis in index.axes) for index in place] == self._shape(value)
                if is_whole and axes_of(place) in (kept, kept if self.contraction else set(self.looped)):
                    self.stores.append((value, self.address(value, place), _to_store(value, term)))

    def _shape(self, value: Value) -> list[Poly]:
        return list(map(self._sizes.of, value.shape))

    def _is_in_memory(self, value: Value) -> bool:
        return value.op in LEAVES or (value in self._in_memory and value is not self.root)

    def _term(self, value: Value, place: Place, context: Context) -> Term:
        key = value, tuple(index.at(context.turns) for index in place), context.mask
        if key in self.computed:
            return self.computed[key]
        if context.depth > MAX_DEPTH and value.args and not self._is_in_memory(value):
            raise Separate([value])
        if self._is_in_memory(value) or not (term := self._computed(value, place, context.within())):
            if value is self.root:
                raise Separate(value.args)
            return self._load(value, self.address(value, place), context)
        self.computed[key] = term
        self._places[value] += 1
        is_free = term.op in ("load", "constant", "scalar", "position") or value.op in ("view", "reshape")
        if self._places[value] > max(MOST_PLACES, self.axes.copies) and not is_free:
            raise Separate([value])
        return term

    def _computed(self, value: Value, place: Place, context: Context) -> Term | None:
        """None if it does not fit into this kernel."""
        if value.op in HEAVY:
            gather = (
                self._scan if value.op in SCANS else self._reduction if value.op in REDUCTIONS else self._contraction
            )
            return None if context.mask or self.contraction else gather(value, place, context)
        if special := getattr(self, f"_through_{value.op}", None):
            return special(value, place, context)
        if not value.args:
            return self._new(value.op, detail=value.detail)
        below = replace(context, is_decisive=value.op in _STEPS or (context.is_decisive and value.op == "copy"))
        args = [self._term(each, _broadcast(each, place), below) for each in value.args]
        # One division for a whole row, not for each element, unless a last bit could decide something.
        if value.op == "div" and args[1].axes < args[0].axes and not context.is_decisive:
            return self._by_reciprocal(*args)
        match value.op, args:
            case "sub", [x, y] if _ends_in_product(x) and y.axes < x.axes and value.args[1].source.op not in LEAVES:
                return self._new("sub", x, y, detail=UNFUSED)
            case op, [x] if op in ROUNDINGS.values() and op == _precision(x):
                return x
            case "exp", [Term("sub", (x, Term("max", (same,))))] if x is same and not self.for_gpu:
                return self._new("exp_nonpositive", *args)
        return args[0] if value.op == "copy" else self._new(value.op, *args)

    def _by_reciprocal(self, x: Term, divisor: Term) -> Term:
        """The reciprocal of a subnormal number overflows, so a divisor that may be one is scaled, and x with it."""
        if not _is_never_subnormal(divisor):
            tiny, large = (self._new("constant", detail=2.0**power) for power in (-100, 64))
            scale = self._new("where", self._new("lt", self._new("abs", divisor), tiny), large, self._number(ONE))
            x, divisor = self._new("mul", x, scale), self._new("mul", divisor, scale)
        return self._new("mul", x, self._new("div", self._number(ONE), divisor))

    # Each of these is found by its primitive's name.

    def _through_view(self, value: Value, place: Place, context: Context) -> Term:
        inner = tuple(
            sum((place[i] * step for i, step in each.steps.items()), Index((), self._sizes.of(each.offset)))
            for each in value.detail
        )
        return self._term(value.args[0], inner, context)

    def _through_reshape(self, value: Value, place: Place, context: Context) -> Term:
        (source,) = value.args
        if self._is_in_memory(source):
            return self._load(source, flat(place, self._shape(value)), context)
        inner, before, after = [Index()] * len(source.shape), self._shape(source), self._shape(value)
        for old, new in groups(source.shape, value.shape):
            number = flat([place[i] for i in new], [after[i] for i in new])
            if not (digits := self.axes.digits(number, [before[i] for i in old])):
                raise Separate([source])
            for i, digit in zip(old, digits, strict=True):
                inner[i] = digit
        return self._term(source, tuple(inner), context)

    def _through_stack(self, value: Value, place: Place, context: Context) -> Term | None:
        which = place[value.detail].at(context.turns)
        if which.axes and not self.contraction and not context.mask:
            self.axes.unroll(which.axes)
        if which.axes or which.offset.constant not in range(len(value.args)):
            return None
        return self._term(value.args[which.offset.at()], place[: value.detail] + place[value.detail + 1 :], context)

    def _through_pad(self, value: Value, place: Place, context: Context) -> Term:
        source, fill = value.args
        inner = tuple(
            index + Index((), self._sizes.of(start) * -1) for index, start in zip(place, value.detail, strict=True)
        )
        tests = []
        for index, start, own, whole in zip(inner, value.detail, self._shape(source), self._shape(value), strict=True):
            at = self._position(index, context)
            tests += [self._new("ge", at, self._number(Poly()))] if start else []
            tests += [self._new("lt", at, self._number(own))] if self._sizes.of(start) + own != whole else []
        inside = functools.reduce(functools.partial(self._new, "and"), [*filter(None, [context.mask]), *tests])
        inner = tuple(Index() if is_unit(dim) else index for dim, index in zip(source.shape, inner, strict=True))
        found, other = (
            self._term(source, inner, context.within(mask=inside)),
            self._term(fill, _broadcast(fill, place), context),
        )
        is_zero = found.op == "load" and found.args == (inside,) and other is self._number(Poly())
        return found if is_zero else self._new("where", inside, found, other)

    def _through_stored(self, value: Value, place: Place, context: Context) -> Term:
        term = self._term(value.args[0], place, context)
        if term.op != "load" or term.detail[0].dtype != value.args[0].dtype:
            raise Separate([value.args[0].source])
        return term

    def _through_statistic(self, value: Value, place: Place, context: Context) -> Term | None:
        term = self._term(value.args[0], place, context)
        loaded = (load.detail[0] for load in walk([term], below=self._accumulated()) if load.op == "load")
        return (
            None if value is not self.root and any(v.op in HEAVY and v not in self._in_memory for v in loaded) else term
        )

    def _through_position(self, value: Value, place: Place, context: Context) -> Term:
        return self._position(place[value.detail], context)

    def _through_count(self, value: Value, place: Place, context: Context) -> Term:
        return self._number(Poly.product(value.detail))

    # Steps with loops of their own.

    def _reduction(self, value: Value, place: Place, context: Context) -> Term | None:
        source, along = value.args[0], value.detail[:1] if value.op == "pick" else value.detail
        sizes = [self._sizes.of(source.shape[i]) for i in along]
        free = [axis for axis in self.axes.all if axis not in axes_of(place)]
        if not free and not self.reduced:
            runs = [self.axes.new((value, "reduced", i), size) for i, size in enumerate(sizes)]
        elif self.reduced not in ([], free) or not (runs := _dealt(free, sizes)):
            return None
        self.reduced = own = [axis for run in runs for axis in run]
        inner = tuple(counting(runs[along.index(i)]) if i in along else index for i, index in enumerate(place))
        looped = frozenset(axis for axis in own if not self.axes.is_unrolled(axis))
        around = frozenset(axes_of(index.at(context.turns) for index in place))
        parts = [self._term(source, inner, context.within(turns)) for turns in self.axes.turns(own)]
        if value.op == "pick":
            if len(own) > 1 or not looped or any(term.op in SCANS for term in walk(parts)):
                raise Separate([value, source])
            labels = self._term(value.args[1], place, context)
            return self._new("pick", parts[0], labels, detail=value.detail[1], along=around, over=looped)
        joined = functools.reduce(functools.partial(self._new, _JOINS[value.op]), parts)
        return self._new(value.op, joined, along=around, over=looped) if looped else joined

    def _scan(self, value: Value, place: Place, context: Context) -> Term | None:
        index, others = place[value.detail], axes_of(place[: value.detail] + place[value.detail + 1 :])
        if len(index.axes) != 1 or self.reduced not in ([], index.axes) or others != {*self.axes.all} - {*index.axes}:
            return None
        (axis,) = index.axes
        if index.steps[0][1].constant == -1:
            self.axes.reverse(axis)
        if index != counting([axis]) or self.axes.is_unrolled(axis):
            return None
        self.reduced = [axis]
        return self._new(value.op, self._term(value.args[0], place, context), along=frozenset(self.looped))

    def _contraction(self, value: Value, place: Place, context: Context) -> Term | None:
        if self.reduced or self.axes.copies > 1 or axes_of(place) != set(self.axes.all):
            return None
        self.contraction, (*batch, rows, cols) = value, place
        self.reduced = self.axes.new((value, "depth"), self._shape(value.args[0])[-1])
        depth = counting(self.reduced)
        if value.op == "product":
            ends = [(rows, depth), (depth, cols)]
        else:
            self.keys = self.axes.new((value, "keys"), self._shape(value.args[1])[-2])
            keys = counting(self.keys)
            ends = [(rows, depth), (keys, depth), (keys, cols), (rows, keys), (rows, keys)]
        args = [
            self._term(each, _broadcast(each, (*batch, *end)), context)
            for each, end in zip(value.args, ends, strict=False)
        ]
        if self.for_gpu and (computed := [v.source for v, t in zip(value.args, args, strict=True) if t.op != "load"]):
            raise Separate(computed)  # Tensor cores are fed straight from memory.
        return Term(value.op, tuple(args), frozenset(axes_of(place)), value.args[0].dtype)

    # Terms. Equal ones are the same object.

    def _new(
        self, op: str, *args: Term, detail: Any = None, along: frozenset = frozenset(), over: frozenset = frozenset()
    ) -> Term:
        key = op, args, repr(detail) if isinstance(detail, float) else detail, over
        if key not in self._made:
            self._made[key] = Term(op, args, along.union(*(each.axes for each in args)) - over, detail)
        return self._made[key]

    def _accumulated(self) -> set[Term]:
        return set(filter(is_accumulated, self._made.values()))

    def _load(self, value: Value, address: Index, context: Context) -> Term:
        address = address.at(context.turns)
        masks = [context.mask] if context.mask and (address.steps or address.offset) else []
        return self._new("load", *masks, detail=(value, address), along=frozenset(address.axes))

    def _position(self, index: Index, context: Context) -> Term:
        index = index.at(context.turns)
        return (
            self._new("position", detail=index, along=frozenset(index.axes))
            if index.axes
            else self._number(index.offset)
        )

    def _number(self, size: Poly) -> Term:
        if size.constant is not None:
            return self._new("constant", detail=float(size.constant))
        return self._new("scalar", detail=Code.of("{}", size))

    def _require_few_repeats(self) -> None:
        """What varies along none of a row's axes is hoisted out of it, so only larger values are at stake."""
        total, innermost = _count(self.looped), self.looped[-1:]
        for (value, _, _), term in reversed(self.computed.items()):
            is_repeated = total >= MOST_REPEATS * _count(term.axes) and term.axes.issuperset(innermost)
            if value.op in COSTLY and term.axes and is_repeated and not self.contraction and value is not self.root:
                raise Separate([value])


def _precision(term: Term) -> str | None:
    """The rounding that would leave it as it is."""
    return ROUNDINGS.get(term.detail[0].dtype) if term.op == "load" else term.op


def _to_store(value: Value, term: Term) -> Term:
    """A store rounds anyway."""
    return term.args[0] if value.dtype in ROUNDINGS and term.op == ROUNDINGS[value.dtype] else term


def _ends_in_product(term: Term) -> bool:
    return term.op == "mul" or (term.op in ("neg", "where") and any(map(_ends_in_product, term.args)))


def _is_never_subnormal(term: Term) -> bool:
    match term:
        case Term("sum", (Term("exp" | "exp_nonpositive", (Term("sub", (x, Term("max", (same,)))),)),)):
            return x is same
        case Term("add" | "sub" | "at_least" | "maximum", args):
            return any(arg.op in ("constant", "scalar") and arg.detail != 0 for arg in args)
    return term.op in ("sqrt", "rsqrt") or all(part.op != "load" for part in walk([term]))


def _count(axes: Iterable[Axis]) -> int:
    return Poly.product(axis.size for axis in axes).at()


def _broadcast(value: Value, place: Place) -> Place:
    aligned = place[len(place) - len(value.shape) :]
    return tuple(Index() if is_unit(dim) else index for dim, index in zip(value.shape, aligned, strict=True))


def _dealt(axes: Sequence[Axis], sizes: Sequence[Poly]) -> list[list[Axis]] | None:
    """`axes` in runs that have these sizes."""
    runs, left = [], list(axes)
    for size in sizes:
        run = []
        while left and Poly.product(axis.size for axis in run) != size:
            run.append(left.pop(0))
        if Poly.product(axis.size for axis in run) != size:
            return None
        runs.append(run)
    return None if left else runs
