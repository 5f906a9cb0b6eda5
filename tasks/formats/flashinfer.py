"""A FlashInfer-Bench or SOL-ExecBench definition, with its workloads. The second format extends the first."""

import collections
import contextlib
import itertools
import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...conf import UsageError
from ..spec import TaskSpec
from ..stored import MAX_STORED_BYTES, Stored
from . import axes, datasets, sampling
from .code import DEVICE, asks_for_device, parse, require_function
from .default_workloads import with_default_workloads
from .definition import Definition, Source, Workload
from .documents import read_document, read_lines
from .draft import Draft, Row, identifier, literal
from .index_inputs import index_input
from .random_inputs import NOISE, law_by_name, plain_law
from .safetensors import read_tensor
from .workloads import Choice

RECORDED = "recorded sizes"  # The setting that holds the sizes which go with a workload's stored inputs.
MAX_WORKLOADS = 20_000
MOST_NAMED = 8  # A workloads file that is named as the task is taken whole, up to so many.
_LOG = logging.getLogger(__name__)


def read(path: Path) -> TaskSpec:
    """`path` is the definition or its workloads."""
    if is_named := path.suffix.lower() == ".jsonl":
        file, workloads = path, _read_workloads(path)
        definition = read_document(datasets.definition_of(path, workloads[0].definition), "definition", Definition)
    else:
        definition = read_document(path, "definition", Definition)
        try:
            file = datasets.workloads_of(path, definition.name)
        except datasets.NotFound as error:
            if definition.custom_inputs_entrypoint or path.name == "definition.json":
                raise  # SOL-ExecBench's come with theirs, which also say how inputs are drawn.
            _LOG.warning("%s The task has default sizes and generated indices instead.", error)
            return _Problem(*with_default_workloads(definition), file=None, takes_all=False).spec()
        workloads = _read_workloads(file)
    if not (own := [each for each in workloads if each.definition in (None, definition.name)]):
        raise UsageError(f"{file} has workloads for {workloads[0].definition!r}, but none for {definition.name!r}.")
    return _Problem(definition, own, file, takes_all=is_named and len(own) <= MOST_NAMED).spec()


def _read_workloads(file: Path) -> list[Workload]:
    if not 0 < len(workloads := read_lines(file, "workloads file", Workload)) <= MAX_WORKLOADS:
        raise UsageError(f"{file} has {len(workloads):,} workloads. It must have from 1 to {MAX_WORKLOADS:,}.")
    return workloads


def _usable(definition: Definition, workloads: list[Workload]) -> list[Workload]:
    """One get_inputs() serves them all, so they must agree on where each input comes from. Empty ones show nothing."""

    def is_empty(workload: Workload) -> bool:
        lengths = definition.lengths(workload)
        return any(0 in definition.shape(each, lengths) for each in definition.inputs.values())

    alike = collections.defaultdict(list)
    for workload in [each for each in workloads if not is_empty(each)] or workloads:
        alike[tuple(workload.source(name).type for name in definition.inputs)].append(workload)
    return max(alike.values(), key=len)


class _Problem:
    def __init__(self, definition: Definition, workloads: list[Workload], file: Path | None, takes_all: bool) -> None:
        """`file` is None for default workloads."""
        self._definition, self._file, self._total = definition, file, len(workloads) if file else 0
        self._is_sol = workloads[0].definition is None
        self._workloads = _usable(definition, workloads)
        self._kinds = {name: self._workloads[0].source(name).type for name in definition.inputs}
        self._lengths = [definition.lengths(each) for each in self._workloads]
        operands = [*definition.inputs.values(), *definition.outputs.values()]
        self._choice = Choice.by_bytes([definition.bytes(operands, each) for each in self._lengths])
        if takes_all:
            self._choice = Choice(*[list(range(len(self._workloads)))] * 2)
        self._axes = [axis for axis in self._lengths[0] if all(axis in each for each in self._lengths)]
        self._generated = [] if file else self._named("random")  # Drawn by index_input, where it knows them.
        self._absent = self._absent_file()
        if self._absent:
            self._generated = self._named("safetensors")
            self._kinds |= dict.fromkeys(self._generated, "random")

    def spec(self) -> TaskSpec:
        definition, subject = self._definition, f"The reference of {self._definition.name!r}"
        code = definition.reference.replace("\r\n", "\n").replace("\r", "\n")
        require_function(tree := parse(code, subject), "run", subject)
        noise = ""
        if "probs" in definition.inputs and definition.inputs["probs"].shape and sampling.samples(code):
            noise = identifier("noise", {*re.findall(r"\w+", code), *definition.inputs})
            code = sampling.with_noise(code, noise, subject)
        draft = Draft(code)
        rows = {i: self._row(i) for i in self._choice.kept}
        said = draft.add_settings(rows, self._choice)
        for axis, expression in definition.expressions.items():
            value, said[axis] = axes.rewritten(expression, said), draft.name(axis)
            is_whole = all(type(axes.evaluate(expression, each)) is int for each in self._lengths)
            draft.sizes.append(f"{said[axis]} = {value if is_whole else f'int({value})'}")
        draft.steps += [f"assert {axes.rewritten(each, said)}" for each in self._constraints()]
        if self._named("safetensors"):
            pinned = ", ".join(said[axis] for axis in self._pinned())
            why = "its stored inputs hold only at the sizes that they were recorded at"
            draft.steps.append(f"assert [{pinned}] == {said[RECORDED]}, {why!r}")
        for name in self._named("scalar"):
            said[self._key(name)] = said[self._twin(name) or self._key(name)]
        made = ""
        if self._named("custom"):
            maker = require_function(tree, definition.custom_inputs_entrypoint or "custom_inputs_entrypoint", subject)
            given = {axis: said[axis] for axis in self._axes} | {n: said[self._key(n)] for n in self._named("scalar")}
            listed, made = ", ".join(f"{name!r}: {value}" for name, value in given.items()), draft.name("made")
            draft.steps.append(f"{made} = {draft.own.get(maker.name, maker.name)}({{{listed}}}, {DEVICE})")
        domains = self._write_inputs(draft, said, made)
        tolerances = [self._workloads[i].tolerance for i in self._choice.kept]
        origin: dict[str, Any] = {"format": "sol-execbench" if self._is_sol else "flashinfer", "name": definition.name}
        origin |= {"inputs": list(definition.inputs), "outputs": list(definition.outputs)}
        instructions = definition.instructions
        if noise:
            draft.parameters.append(noise := identifier(noise, draft.parameters))
            draft.inputs.append(NOISE.written(self._shape("probs", said), "float32"))
            domains[noise], origin["noise_like"] = NOISE.domain, list(definition.inputs).index("probs")
            instructions += "\n" + sampling.INSTRUCTIONS.format(noise=noise)
        draft.call = f"run({', '.join(draft.parameters)})"
        tolerance = min(min(each.max_rtol, each.max_atol) for each in tolerances)
        spec = draft.spec(origin, self._total, tolerance, instructions, domains)
        if self._absent:
            _LOG.warning("%s The task has the recorded sizes, and generated values.", self._absent)
        return replace(spec, tensors=self._tensors())

    def _write_inputs(self, draft: Draft, said: dict[str, str], made: str) -> dict[str, Any]:
        """`forward` and `get_inputs`. Gives the inputs' domains."""
        definition, domains = self._definition, {}
        for name, operand in definition.inputs.items():
            draft.parameters.append(parameter := identifier(name, ["run", *draft.parameters]))
            if operand.shape is not None and not draft.device and asks_for_device(draft.code, "run"):
                draft.device = f"{parameter}.device"
            if name in self._generated and (drawn := index_input(definition, name, said, draft)):
                draft.inputs.append(drawn)
                domains |= {parameter: "fixed"} if "float" in operand.dtype else {}
            elif name in self._generated and self._absent and "float" not in operand.dtype:
                raise self._absent
            elif (kind := self._kinds[name]) == "random":
                shapes = [definition.shape(operand, each) for each in self._lengths]
                law = law_by_name(name, operand, shapes) if self._is_sol else None
                law = law or plain_law(name, operand, definition.op_type)
                drawn = law.written(self._shape(name, said), operand.dtype)
                draft.inputs.append(f"{drawn}.item()" if operand.shape is None else drawn)
                domains |= {parameter: law.domain} if law.domain else {}
            elif kind == "custom":
                draft.inputs.append(f"{made}[{literal(name)}]")
            else:
                value = said[self._key(name)]
                draft.inputs.append(value if kind == "scalar" else f"stored({value})")
        return domains

    def _shape(self, name: str, said: dict[str, str]) -> list[str]:
        return [said.get(axis) or str(int(axis)) for axis in self._definition.inputs[name].shape or ()]

    def _absent_file(self) -> datasets.NotFound | None:
        """The error for a tensor file that the checkout lacks."""
        try:
            for i, name in itertools.product(self._choice.kept, self._named("safetensors")):
                self._tensor_file(self._workloads[i].source(name))
        except datasets.NotFound as error:
            return error
        return None

    def _tensor_file(self, source: Source) -> Path:
        assert self._file
        return datasets.tensor_file(source.path, self._file)

    def _row(self, i: int) -> Row:
        workload, lengths = self._workloads[i], self._lengths[i]
        row: Row = {axis: lengths[axis] for axis in self._axes if axis not in self._definition.expressions}
        row |= {self._key(name): workload.source(name).value for name in self._named("scalar") if not self._twin(name)}
        if stored := self._named("safetensors"):
            row |= {self._key(name): f"{i}/{name}" for name in stored}
            row[RECORDED] = [lengths[axis] for axis in self._pinned()]
        return row

    def _named(self, kind: str) -> list[str]:
        return [name for name, own in self._kinds.items() if own == kind]

    def _key(self, name: str) -> str:
        """A setting's key, which no axis has."""
        return self._key(f"{name}_") if name in self._axes else name

    def _twin(self, scalar: str) -> str | None:
        """The axis that a varying scalar equals in every workload. It must follow that axis to other sizes."""
        values = [each.source(scalar).value for each in self._workloads]
        if len(set(values)) > 1 and all(type(value) is int for value in values):
            return next((axis for axis in self._axes if values == [each[axis] for each in self._lengths]), None)
        return None

    def _pinned(self) -> list[str]:
        """The axes that stored inputs may depend on. With no constraints to say which, it may be any that vary."""
        definition = self._definition
        shaping = {axis for name in self._named("safetensors") for axis in definition.inputs[name].shape or ()}
        tied = re.findall(r"\w+", " ".join(definition.constraints or ())) or self._workloads[0].axes
        return [axis for axis in self._axes if axis in shaping or axis in tied]

    def _constraints(self) -> list[str]:
        """Those that are on axes alone and hold in every workload. The others are left to the instructions."""
        found = []
        for text in self._definition.constraints or ():
            with contextlib.suppress(ValueError):
                lengths = ({axis: each[axis] for axis in self._axes} for each in self._lengths)
                found += [text] * all(axes.evaluate(text, each) is True for each in lengths)
        return found

    def _tensors(self) -> dict[str, Stored]:
        definition, tensors = self._definition, {}
        operands = {name: definition.inputs[name] for name in self._named("safetensors")}
        if sum(definition.bytes([*operands.values()], self._lengths[i]) for i in self._choice.kept) > MAX_STORED_BYTES:
            raise UsageError(
                f"The stored inputs of {definition.name!r} are larger than the limit of {MAX_STORED_BYTES >> 20} MiB. "
                "Copy its smaller workloads to a .jsonl file beside the others, and name that file as the task."
            )
        for i in self._choice.kept:
            for name, operand in operands.items():
                source, shape = self._workloads[i].source(name), definition.shape(operand, self._lengths[i])
                tensors[f"{i}/{name}"] = read_tensor(self._tensor_file(source), source.tensor_key, operand.dtype, shape)
        return tensors
