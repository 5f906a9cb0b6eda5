"""Finding the Python expression behind a number that differs from trace to trace."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from .graph import Code, NotLowered, Value, is_unit
from .trace import Trace

Series = tuple[Any, ...]  # A number's value in each trace.


def attribute_path(name: str) -> str:
    """From a dotted name, as in a state_dict, to the expression for it inside the model."""
    text = "self"
    for part in filter(None, name.split(".")):
        text = f"{text}.{part}" if part.isidentifier() else f"getattr({text}, {part!r})"
    return text


def attributes(traces: Sequence[Trace]) -> list[tuple[Code, Series]]:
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
    return [(Code(path), tuple(each[path] for each in found)) for path in found[0] if all(path in f for f in found)]


def dimensions(values: Sequence[Value]) -> list[tuple[Code, Series]]:
    return [
        (Code(f"{{}}.shape[{i}]", (value,)), dim)
        for value in values
        for i, dim in enumerate(value.shape)
        if not is_unit(dim)
    ]


def explain(series: Series, known: Sequence[tuple[Code, Series]]) -> Code:
    """The simplest expression over `known` that gives `series`. Raises NotLowered."""
    distinct = {values: code for code, values in reversed(known)}
    for code, values in _expressions([(code, values) for values, code in reversed(distinct.items())], series):
        is_usable = not isinstance(series[0], int) or isinstance(values[0], int)
        if is_usable and all(math.isclose(a, b, rel_tol=1e-12) for a, b in zip(values, series, strict=True)):
            return code
    raise NotLowered(f"the number {series[0]} depends on the sizes in a way that synthesis cannot follow")


def _expressions(known: list[tuple[Code, Series]], wanted: Series) -> Iterator[tuple[Code, Series]]:
    yield from known
    sizes = [(code, values) for code, values in known if all(type(n) is int and n > 0 for n in values)]
    for code, values in sizes:
        forms = {"** 0.5": lambda n: n**0.5, "** -0.5": lambda n: n**-0.5, "** -1": lambda n: 1 / n}
        if isinstance(target := wanted[0], int) and target > 0:
            times, parts, more = target // values[0], max(1, values[0] // target), target - values[0]
            forms[f"* {times}"] = lambda n, times=times: n * times
            forms[f"// {parts}"] = lambda n, parts=parts: n // parts
            forms[f"+ {more}"] = lambda n, more=more: n + more
        for suffix, form in forms.items():
            yield Code(f"{code.text} {suffix}", code.values), tuple(map(form, values))
    for (a, left), (b, right) in itertools.product(sizes, repeat=2):
        pairs = list(zip(left, right, strict=True))
        yield Code(f"{a.text} * {b.text}", a.values + b.values), tuple(x * y for x, y in pairs)
        yield Code(f"{a.text} // {b.text}", a.values + b.values), tuple(x // y for x, y in pairs)
