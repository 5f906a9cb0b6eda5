"""Several kernels behind one launch. What passes between them is never a tensor.

Kernels that all work row by row on the same rows form a group. A thread takes a block of those rows through the whole
group while it is in the cache: that is how a product is followed by a softmax, or a norm by a product.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from ..graph import Graph
from ..kernel import Kernel
from ..launch import Argument, Launch, Packed
from ..names import Names
from ..poly import ONE, Dim, Poly, added, multiplied
from ..printing import listed
from ..signature import indented
from ..values import Code, Value
from .function import RESERVED, counted, declaration, element_type, nested
from .threaded import LEAST_WORK, Function, Setting

FEWEST_ROWS = 8  # At the task's sizes. With fewer, each kernel shares its own work out better.
REUSE = 96  # Rows that a product should multiply by its right factor before that leaves the cache.
SMALL_FACTOR = 1 << 15  # Elements. This stays in the cache anyway.

Printer = Callable[[Kernel, Setting], Function]


@dataclass(frozen=True)
class Group:
    kernels: list[Kernel]
    rows: Poly | None  # None for a kernel on its own.


class Chain:
    """`wanted` are the values that are read after it."""

    def __init__(self, kernels: Sequence[Kernel], wanted: Collection[Value], graph: Graph, setting: Setting) -> None:
        self._kernels, self._sizes, self._setting = kernels, graph.sizes, setting
        stored = list(dict.fromkeys(operand.value for kernel in kernels for operand, _ in kernel.stores))
        self._results, self._passing = [v for v in stored if v in wanted], [v for v in stored if v not in wanted]
        self._names, self._parameters = Names(RESERVED), dict[Argument, str]()

    def print(self, name: str, printer: Printer, names: Mapping[Kernel, str], main: Kernel) -> tuple[list[str], Launch]:
        """Its functions, the entry last, and how to call that."""
        groups, texts, functions = self._groups(), [], {}
        in_cache = {value: group for group in groups for value in self._passing if self._stays_in(group, value)}
        for group in groups:
            for kernel in group.kernels:
                setting = replace(
                    self._setting, role="block" if group.rows else "stage", is_main=kernel is main, in_cache=in_cache
                )
                functions[kernel] = printer(kernel, setting)
                texts.append(functions[kernel].text(names[kernel]))
        body = [self._buffer(value, self._text(self._count(value))) for value in self._passing if value not in in_cache]
        for group in groups:
            own = [value for value, home in in_cache.items() if home is group]
            calls = [self._call(functions[kernel], names[kernel], group.rows, own) for kernel in group.kernels]
            calls = "\n".join(calls).split("\n")
            body += self._in_blocks(group, own, calls) if group.rows else calls
        if may_fail := any(each.may_fail for each in functions.values()):
            body = ["bool failed = false;", *body, "return failed;"]
        ordered = sorted(self._parameters, key=lambda each: (isinstance(each, Code), isinstance(each, Poly)))
        declarations = [declaration(self._parameters[each], each, each in self._results) for each in ordered]
        head = listed(f"""extern "C" {"bool" if may_fail else "void"} {name}(""", declarations, ") {")
        return [*texts, "\n".join([head, *indented(body), "}"])], Launch(name, ordered, self._results, may_fail)

    def _groups(self) -> list[Group]:
        groups: list[Group] = []
        for kernel in self._kernels:
            joined = [*groups[-1].kernels, kernel] if groups and self._setting.schedule.blocked else []
            if joined and (rows := self._shared_rows(joined)):
                groups[-1] = Group(joined, rows)
            else:
                groups.append(Group([kernel], None))
        return groups

    def _shared_rows(self, kernels: Sequence[Kernel]) -> Poly | None:
        """Rows of which each kernel reads only what the earlier ones wrote for the same row."""
        leading = [each.axes[each.leading] for each in kernels if each.leading is not None]
        if len(leading) < len(kernels):
            return None
        rows = leading[0]
        for size in leading:
            rows = rows.shared_with(size)
        stored = {operand.value for kernel in kernels for operand, _ in kernel.stores}
        for kernel in kernels:
            if (advances := _advances(kernel, rows)) is None or rows.at() < max(FEWEST_ROWS, _least_rows(kernel, rows)):
                return None
            if any(advance * rows != self._count(value) for value, advance in advances.items() if value in stored):
                return None
        return rows

    def _stays_in(self, group: Group, value: Value) -> bool:
        users = [each for each in self._kernels if any(o.value is value for o in [*each.loads, *dict(each.stores)])]
        return bool(group.rows) and all(each in group.kernels for each in users)

    def _in_blocks(self, group: Group, own: Sequence[Value], calls: Sequence[str]) -> list[str]:
        assert group.rows
        rows, schedule = self._text(group.rows), self._setting.schedule
        per_row = {value: self._count(value).over(group.rows) or ONE for value in own}
        size = sum((count * (value.dtype.itemsize if value.dtype else 4) for value, count in per_row.items()), Poly())
        least = max(_least_rows(kernel, group.rows) for kernel in group.kernels)
        step, is_serial = self._names.fresh("step"), schedule.threads == "serial"
        threads = "1" if is_serial else "omp_get_max_threads()"
        lines = [f"long {step} = rows_a_block({rows}, {self._text(size)}, BLOCK_KB << 10, {least}, {threads});"]
        buffers = [self._buffer(value, multiplied(step, self._text(count))) for value, count in per_row.items()]
        loop = nested([counted("i", rows, step)], [f"long taken = min({step}, {rows} - i);", *calls])
        if is_serial:
            return [*lines, *buffers, *loop]
        largest = max(group.kernels, key=Kernel.work).elements
        enough = LEAST_WORK * largest.at() / sum(map(Kernel.work, group.kernels))
        sharing = f"#pragma omp for schedule({'dynamic' if schedule.threads == 'dynamic' else 'static'}) nowait"
        lines.append(f"#pragma omp parallel if ({self._text(largest)} > {float(f'{enough:.1g}'):.0f})")
        return [*lines, "{", *indented([*buffers, sharing, *loop]), "}"]

    def _call(self, function: Function, name: str, rows: Poly | None, own: Collection[Value]) -> str:
        kernel, texts = function.kernel, []
        advances = (_advances(kernel, rows) if rows else None) or {}
        for parameter, argument in function.parameters():
            if rows and kernel.leading is not None and parameter == function.sizes[kernel.leading]:
                texts.append(multiplied("taken", self._text(kernel.axes[kernel.leading].over(rows) or ONE)))
            elif isinstance(argument, Value) and advances.get(argument) and argument not in own:
                texts.append(added([self._text(argument), multiplied("i", self._text(advances[argument]))]))
            else:
                texts.append(self._text(argument))
        return (
            listed(f"if ({name}(", texts, ")) failed = true;") if function.may_fail else listed(f"{name}(", texts, ");")
        )

    def _buffer(self, value: Value, count: str) -> str:
        return f"Buffer<{element_type(value.dtype)}> {self._text(value)}({count});"

    def _count(self, value: Value) -> Poly:
        return self._sizes.of(Poly.product(value.shape))

    def _text(self, argument: Argument) -> str:
        """What it takes from Python becomes a parameter."""
        if isinstance(argument, Poly):
            return argument.text(self._dimension)
        if isinstance(argument, Value):
            name = self._names(argument, "out" if argument in self._results else argument.name)
            return name if argument in self._passing else self._parameters.setdefault(argument, name)
        return self._parameters.setdefault(
            argument, self._names(argument, "packed" if isinstance(argument, Packed) else "scalar")
        )

    def _dimension(self, dim: Dim) -> str:
        wanted = self._sizes.names.get(dim, "size")
        return self._parameters.setdefault(
            Poly.of(dim), self._names(dim, f"n_{wanted}" if wanted in RESERVED else wanted)
        )


def _advances(kernel: Kernel, rows: Poly) -> dict[Value, Poly] | None:
    """How far each tensor moves with each of `rows`. None if the kernel cannot be run on some of them alone."""
    axis = kernel.leading
    if axis is None or any(axis in term.axes for term in kernel.terms if term.op == "position"):
        return None
    if kernel.contraction and axis == kernel.last:
        return None
    each_row, advances = kernel.axes[axis].over(rows) or ONE, {}
    for operand in [*kernel.loads, *dict(kernel.stores)]:
        if advances.setdefault(operand.value, operand.strides[axis] * each_row) != operand.strides[axis] * each_row:
            return None
    return advances


def _least_rows(kernel: Kernel, rows: Poly) -> int:
    """In one block, for a large factor that all rows share to be read seldom enough."""
    if not kernel.contraction or kernel.leading is None or kernel.leading in kernel.contraction.args[1].axes:
        return 1
    is_small = kernel.size(kernel.contraction.args[1].axes) <= SMALL_FACTOR
    return 1 if is_small else -(-REUSE * rows.at() // max(1, kernel.size([kernel.leading])))
