"""The schema that FlashInfer-Bench and SOL-ExecBench share: a definition, and workloads that give it sizes and data."""

import math
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, field_validator, model_validator

from ...conf import UsageError, nearest
from .axes import MAX_VALUE, evaluate
from .draft import MAX_SETTINGS
from .safetensors import DTYPES

Length = Annotated[NonNegativeInt, Field(lt=MAX_VALUE)]
Error = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Axis(BaseModel, frozen=True):
    type: Literal["const", "var", "expr"]
    value: Length | None = None
    expression: str = ""


class Operand(BaseModel, frozen=True, coerce_numbers_to_str=True):
    shape: Annotated[list[str], Field(max_length=64)] | None  # Axes and numbers. None is a Python scalar.
    dtype: str
    description: str | None = None

    @field_validator("dtype")
    @classmethod
    def _as_in_torch(cls, dtype: str) -> str:
        if (dtype := {"float4_e2m1": "float4_e2m1fn_x2"}.get(dtype, dtype)) not in DTYPES:
            raise ValueError(f"there is no type {dtype!r}. {nearest(dtype, DTYPES).rstrip('.')}")
        return dtype


class Source(BaseModel, frozen=True):
    """Where an input comes from."""

    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""

    @model_validator(mode="after")
    def _is_complete(self) -> "Source":
        if self.type == "scalar" and self.value is None:
            raise ValueError("a scalar needs a value")
        if self.type == "safetensors" and not (self.path and self.tensor_key):
            raise ValueError("a stored input needs a path and a tensor_key")
        return self


class Tolerance(BaseModel, frozen=True):
    """The defaults are those of both projects."""

    max_atol: Error = 1e-2
    max_rtol: Error = 1e-2


class Workload(BaseModel, frozen=True):
    axes: Annotated[dict[str, Length], Field(max_length=MAX_SETTINGS)]
    inputs: dict[str, Source] = {}
    tolerance: Tolerance = Tolerance()
    definition: str | None = None  # Only FlashInfer-Bench names it.

    @model_validator(mode="before")
    @classmethod
    def _out_of_its_trace(cls, line: Any) -> Any:
        is_trace = isinstance(line, dict) and isinstance(line.get("workload"), dict)
        return line["workload"] | {"definition": line.get("definition")} if is_trace else line

    def source(self, name: str) -> Source:
        return self.inputs.get(name) or Source()


class Definition(BaseModel, frozen=True):
    name: str
    axes: Annotated[dict[str, Axis], Field(max_length=MAX_SETTINGS)]
    inputs: Annotated[dict[str, Operand], Field(max_length=MAX_SETTINGS)]
    outputs: Annotated[dict[str, Operand], Field(max_length=MAX_SETTINGS)]
    reference: str
    op_type: str | None = None
    description: str | None = None
    constraints: Annotated[list[str], Field(max_length=MAX_SETTINGS)] | None = None
    custom_inputs_entrypoint: str | None = None

    @property
    def expressions(self) -> dict[str, str]:
        return {name: axis.expression for name, axis in self.axes.items() if axis.type == "expr"}

    def lengths(self, workload: Workload) -> dict[str, int]:
        """Of every axis. A workload may bring axes of its own, for the function that makes its inputs."""
        found = {name: axis.value for name, axis in self.axes.items() if axis.value is not None} | workload.axes
        if missing := [name for name in self.axes if name not in found and name not in self.expressions]:
            raise UsageError(f"A workload of {self.name!r} gives no value for the axis {missing[0]!r}.")
        found = {name: value for name, value in found.items() if name not in self.expressions}
        for name, expression in self.expressions.items():
            try:
                if isinstance(value := evaluate(expression, found), bool) or value != int(value) or value < 0:
                    raise ValueError(f"it comes to {value}")
            except ValueError as error:
                raise UsageError(f"The axis {name!r} of {self.name!r} has no length: {error}.") from None
            found[name] = int(value)
        return found

    def shape(self, operand: Operand, lengths: dict[str, int]) -> tuple[int, ...]:
        for axis in operand.shape or ():
            if axis not in lengths and not (axis.isdecimal() and len(axis) < 19):
                raise UsageError(f"A shape in {self.name!r} names {axis!r}, which is none of its axes.")
        return tuple(lengths[axis] if axis in lengths else int(axis) for axis in operand.shape or ())

    def bytes(self, operands: list[Operand], lengths: dict[str, int]) -> int:
        return sum(math.prod(self.shape(each, lengths)) * DTYPES[each.dtype][1] for each in operands)

    @property
    def instructions(self) -> str:
        """What it says in words, for an LLM."""
        lines = [self.description or ""]
        for name, operand in [*self.inputs.items(), *self.outputs.items()]:
            form = "scalar" if operand.shape is None else f"[{', '.join(operand.shape)}]"
            lines.append(f"- {name}, {operand.dtype} {form}. {operand.description or ''}".rstrip())
        return "\n".join([*lines, *(f"It holds that {each}." for each in self.constraints or ())])
