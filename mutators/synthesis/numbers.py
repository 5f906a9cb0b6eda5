"""Finding the Python expression behind a number that differs from trace to trace."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .poly import is_unit
from .trace import Trace
from .values import Code, NotLowered, Value

Series = tuple[Any, ...]  # A number's value in each trace.


def attribute_path(name: str) -> str:
    """From a dotted name, as in a state_dict, to the expression for it inside the model."""
    text = "self"
    for part in filter(None, name.split(".")):
        text = f"{text}.{part}" if part.isidentifier() else f"getattr({text}, {part!r})"
    return text


def attributes(traces: Sequence[Trace]) -> list[Code]:
    """The numbers that the model keeps, such as `self.scale`."""
    found = [
        {
            attribute_path(f"{prefix}.{name}"): value
            for prefix, module in trace.model.named_modules()
            for name, value in vars(module).items()
            if type(value) in (int, float)
        }
        for trace in traces
    ]
    return [Code(path, (), tuple(each[path] for each in found)) for path in found[0] if all(path in f for f in found)]


def dimensions(values: Sequence[Value]) -> list[Code]:
    return [Code("{}", (dim,), dim) for value in values for dim in value.shape if not is_unit(dim)]


def explain(series: Series, known: Sequence[Code]) -> Code:
    """The simplest expression over `known` that gives `series`. Raises NotLowered."""
    distinct = {code.series: code for code in reversed(known)}
    for code in _expressions(list(reversed(distinct.values())), series):
        is_usable = not isinstance(series[0], int) or isinstance(code.series[0], int)
        if is_usable and all(math.isclose(a, b, rel_tol=1e-12) for a, b in zip(code.series, series, strict=True)):
            return code
    raise NotLowered(f"the number {series[0]} depends on the sizes in a way that synthesis cannot follow")


def _expressions(known: list[Code], wanted: Series) -> Iterator[Code]:
    yield from known
    sizes = [code for code in known if all(type(n) is int and n > 0 for n in code.series)]
    can_fit = len(set(wanted)) >= 3  # Among so many formulas, some would pass through two points by chance.
    for code in sizes:
        forms = {"@ ** 0.5": lambda n: n**0.5, "@ ** -0.5": lambda n: n**-0.5, "1 / @": lambda n: 1 / n}
        for text, form in (forms | (_fitted(code.series[0], wanted[0]) if can_fit else {})).items():
            yield Code(text.replace("@", code.text), code.dims, tuple(map(form, code.series)))
    for a, b in itertools.product(sizes, repeat=2) if can_fit else ():
        for text, form in _PAIRED.items():
            series = tuple(form(x, y) for x, y in zip(a.series, b.series, strict=True))
            yield Code(text.replace("@", a.text).replace("#", b.text), a.dims + b.dims, series)


def _fitted(size: int, target: float) -> dict[str, Callable[[int], float]]:
    """Formulas with one constant, which give `target` at `size`."""
    if not isinstance(target, int):
        above, factor = (float(f"{each:.14g}") for each in (target * size, target / size))
        return {f"{above} / @": lambda n: above / n, f"@ * {factor}": lambda n: n * factor}
    times, parts, more = target // size, max(1, round(size / (target or 1))), target - size
    return {
        f"@ * {times}": lambda n: n * times,
        f"@ // {parts}": lambda n: n // parts,
        f"(@ + {parts - 1}) // {parts}": lambda n: (n + parts - 1) // parts,
        f"@ {'-' if more < 0 else '+'} {abs(more)}": lambda n: n + more,
    }


_PAIRED: dict[str, Callable[[int, int], float]] = {
    "@ * #": operator.mul,
    "@ // #": operator.floordiv,
    "@ + #": operator.add,
    "@ - #": operator.sub,
    "(@ // #) ** 0.5": lambda a, b: (a // b) ** 0.5,  # With the next, the scale of a head.
    "(@ // #) ** -0.5": lambda a, b: (a // b or math.inf) ** -0.5,
}
