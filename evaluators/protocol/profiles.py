"""What workers report for a profile: the times of a call's parts, samples, and machine code."""

from dataclasses import dataclass, field
from typing import Any, Literal

from .jobs import Launch

SPILL, RELOAD = "spill", "reload"  # Tags of instructions that write and read the stack, or a GPU's local memory.


@dataclass(frozen=True)
class OperatorTime:
    """One of PyTorch's operators at one set of shapes, or a kernel that torch.compile generated."""

    name: str
    seconds: float  # In one call of the model, all its runs together.
    runs: int


@dataclass(frozen=True)
class Sample:
    """All samples with one call stack."""

    unit: int
    addresses: tuple[int, ...]  # In the unit's binary, the innermost first. None for a thread with no work left.
    place: Literal["own", "library", "openmp"]  # Unless it is in the unit's own code, the first address is a call.
    is_serial: bool  # Outside all parallel regions.
    share: float  # Of the call's time. Within a parallel region, each thread counts for an equal part.


@dataclass(frozen=True)
class CallProfile:
    seconds: float  # Of one call among many, with nothing watching.
    operators: list[OperatorTime]
    units: list[Any] = field(default_factory=list)
    launches: list[Launch] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


@dataclass(frozen=True)
class SourceLine:
    header: str  # Its file's name, or "" for the author's own source.
    number: int
    function: str = ""


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str
    successors: tuple[int, ...]  # The addresses in its function that can come next.
    tags: tuple[str, ...]  # What it is, in singular nouns: "FMA", "load".
    # Its own line, and then those that this was inlined at. Only branches and calls need the headers' among these.
    lines: tuple[SourceLine, ...]


@dataclass(frozen=True)
class Disassembly:
    functions: dict[str, list[Instruction]]
    source: str = ""  # What the author's lines are counted in, if not the kernel file itself.
