"""Workloads for a definition that has none: a few batch sizes, with the other axes in proportion."""

import contextlib
import math
import re

from . import axes
from .definition import Axis, Definition, Source, Workload
from .index_inputs import counts_tokens, pool_axis, total_axis

BATCHES = (1, 16, 128, 1024)
QUERY_TOKENS, KV_TOKENS = 32, 256  # Of a sequence, on average.
OTHER_LENGTH = 4
MOST_DOUBLINGS = 20


def with_default_workloads(definition: Definition) -> tuple[Definition, list[Workload]]:
    """The definition comes back with an expression for each axis that follows from others."""
    definition = _with_derived_axes(definition)
    return definition, [_workload(definition, batch) for batch in BATCHES]


def _free_axes(definition: Definition) -> list[str]:
    return [name for name, axis in definition.axes.items() if axis.type == "var"]


def _offset_axes(definition: Definition) -> list[str]:
    """The lengths of offsets, which have one element more than there are sequences."""
    shapes = [operand.shape for name, operand in definition.inputs.items() if total_axis(definition, name)]
    return [shape[0] for shape in shapes if shape]


def _with_derived_axes(definition: Definition) -> Definition:
    free, derived = _free_axes(definition), dict[str, str]()
    equations = list(definition.constraints or ())
    if batch := next((axis for axis in free if axis in ("batch_size", "num_seqs")), None):
        equations += [f"{axis} == {batch} + 1" for axis in _offset_axes(definition)]
    for equation in equations:
        axis, _, expression = (part.strip() for part in equation.partition("=="))
        is_read = axis in re.findall(r"\w+", " ".join([*derived.values(), *definition.expressions.values()]))
        if axis in free and axis not in derived and not is_read:
            others = definition.axes.keys() - {axis, *derived, *definition.expressions}
            with contextlib.suppress(ValueError):
                axes.evaluate(expression, dict.fromkeys(others, OTHER_LENGTH))
                derived[axis] = expression
    changed = {axis: Axis(type="expr", expression=expression) for axis, expression in derived.items()}
    return definition.model_copy(update={"axes": definition.axes | changed})


def _workload(definition: Definition, batch: int) -> Workload:
    free, offsets = _free_axes(definition), _offset_axes(definition)
    page = (axis.value or 1) if (axis := definition.axes.get("page_size")) else 1
    chosen = dict.fromkeys(offsets, batch + 1)
    for name in definition.inputs:
        if total := total_axis(definition, name):
            chosen[total] = batch * (max(2, KV_TOKENS // page) if name.startswith("kv") else QUERY_TOKENS)
    pools = {name: pool for name in definition.inputs if (pool := pool_axis(definition, name))}
    others = [axis for axis in free if axis not in chosen and axis not in pools.values()]
    chosen |= dict.fromkeys(others[:1], batch)
    values = {axis: chosen.get(axis, OTHER_LENGTH) for axis in free}
    _meet_constraints(definition, values)
    lengths = definition.lengths(Workload(axes=values))
    for name, pool in pools.items():
        if pool in values:
            count = math.prod(definition.shape(definition.inputs[name], lengths))
            values[pool] = max(values[pool], count // (page if counts_tokens(definition, name) else 1) + 1)
    return Workload(axes=values, inputs=_scalars(definition, lengths), definition=definition.name)


def _meet_constraints(definition: Definition, values: dict[str, int]) -> None:
    """Doubles the axes on the side of an inequality that is too small."""
    for constraint in definition.constraints or ():
        if len(sides := re.split(r"[<>]=?", constraint)) != 2:
            continue
        larger = set(re.findall(r"\w+", sides["<" in constraint])) & values.keys()
        with contextlib.suppress(ValueError):
            for _ in range(MOST_DOUBLINGS):
                if axes.evaluate(constraint, definition.lengths(Workload(axes=values))):
                    break
                values.update({axis: 2 * values[axis] for axis in larger})


def _scalars(definition: Definition, lengths: dict[str, int]) -> dict[str, Source]:
    shapes = [definition.shape(operand, lengths) for operand in definition.inputs.values() if operand.shape]

    def value(name: str, dtype: str) -> bool | int | float:
        if "float" not in dtype:
            return False if dtype == "bool" else int("offset" not in name)
        if name in ("scale", "sm_scale", "softmax_scale") and shapes:
            return max(shapes[0][-1], 1) ** -0.5
        return 1e-6 if name.startswith("eps") else 1.0

    scalars = {name: operand.dtype for name, operand in definition.inputs.items() if operand.shape is None}
    return {name: Source(type="scalar", value=value(name, dtype)) for name, dtype in scalars.items()}
