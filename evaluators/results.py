"""What an evaluator is asked, and what it answers."""

from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import geometric_mean
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    from .rehearsal import Rehearsed

Status = Literal["ok", "unmeasured", "compile_error", "runtime_error", "timeout", "wrong", "rejected"]
# What bounds a workload. With "cache" its data fit the caches; with "overhead" a call costs more than its work.
Limit = Literal["arithmetic", "memory", "cache", "overhead"]
Kind = Literal["cpu", "gpu"]  # Of hardware.
Caches = Literal["warm", "cold"]
Cell = tuple[int, int, int]

AXES = {
    "memory": ("scalar", "vector", "streamed", "register-tiled"),
    "compute": ("library", "mixed", "staged", "fused"),
    "parallelism": ("serial", "static", "dynamic", "cooperative"),
}
AXES_BY_KIND = {"cpu": AXES, "gpu": AXES | {"parallelism": ("thread", "warp", "block", "grid")}}
MAX_REASON = 4000


def cell_name(cell: Cell, kind: Kind = "cpu") -> str:
    return "/".join(levels[level] for levels, level in zip(AXES_BY_KIND[kind].values(), cell, strict=True))


class Refusal(Exception):
    """The candidate is at fault."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason if len(reason) <= MAX_REASON else reason[:MAX_REASON] + " [cut]")
        self.status: Status = status


class Killed(Refusal):
    """Its process was ended by a signal that could have come from outside: a shutdown, or a machine out of memory."""


@dataclass(frozen=True)
class Job:
    """A kernel file to evaluate.

    `bars` holds the fitness to beat in each filled cell: a clear loser is timed briefly, and a challenger
    twice. None asks for the long measurement, in fresh processes, that a user can quote.

    `twin_of` is told the digest of the built program. If it names a candidate that had it, nothing is run.

    `is_new_text` says that it is more than another setting of a known file, so its search space will be asked for.
    """

    source: str
    bars: Mapping[Cell, float] | None = None
    twin_of: Callable[[str], int | None] | None = None
    is_new_text: bool = False

    def as_twin(self, program: str) -> "Evaluation | None":
        if not self.twin_of or not (twin := self.twin_of(program)):
            return None
        return Evaluation("rejected", f"It compiles to the same program as candidate {twin}.", twin=twin)


@dataclass(frozen=True)
class Parcel:
    """A kernel file's builds, on their way to another machine."""

    maker: str  # Binaries for a CPU run only where this is the same.
    binaries: list[tuple[bytes, bytes]]  # For each unit, with what the back end read from it.
    workshop: dict[str, bytes]  # What the candidate's own process compiled, by file name.


@dataclass(frozen=True)
class Built:
    program: str  # A digest: the same for files that compile to the same thing.
    units: list[Any]
    rehearsed: "Rehearsed | None"  # Of a GPU kernel.
    parcel: Parcel | None = None


@dataclass(frozen=True)
class SearchSpace:
    """A kernel file's PARAMS and CHOICES, and the settings that its `allowed` accepts."""

    params: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, list[Any]] = field(default_factory=dict)
    places: Sequence[int] = ()  # One setting after another, each as the position of its value among each's choices.

    @classmethod
    def of(cls, params: dict[str, Any], choices: dict[str, list[Any]], allowed: Iterable[Mapping[str, Any]]) -> Self:
        return cls(
            params, choices, array("I", (v.index(each[name]) for each in allowed for name, v in choices.items()))
        )

    def __len__(self) -> int:
        return len(self.places) // max(1, len(self.choices))

    def __getitem__(self, number: int) -> dict[str, Any]:
        if not 0 <= number < len(self):
            raise IndexError(number)
        places = self.places[number * len(self.choices) : (number + 1) * len(self.choices)]
        return self.params | {name: values[i] for (name, values), i in zip(self.choices.items(), places, strict=True)}


@dataclass(frozen=True)
class Roofline:
    """What one workload asks of the machine, whatever the kernel."""

    workload: str
    operator: str  # Its kind: attention, convolution, product, reduction, pointwise or other.
    bytes: int  # Of inputs, weights and outputs.
    flops: int  # Of matrix products, convolutions and attention.
    seconds: float  # The least time that the machine's peaks allow.
    limit: Limit


@dataclass(frozen=True)
class Ratio:
    """A median and its 95% confidence interval."""

    median: float
    low: float
    high: float


@dataclass(frozen=True)
class Timing:
    """One workload's measurement."""

    workload: str
    seconds: dict[str, float]  # A call's time: "kernel" and each baseline.
    speedup: dict[str, Ratio]  # By baseline.
    rounds: int
    caches: Caches
    bound_share: float  # The least time that the machine's peaks allow, over the kernel's time.
    bottleneck: str


@dataclass(frozen=True)
class Profile:
    """What one call was seen to do."""

    launches: tuple[str, ...]  # The kernel's own functions.
    torch_ops: tuple[str, ...]  # PyTorch operators that compute or copy.
    own_share: float  # The part of the call's time that its own functions take.
    feedback: tuple[str, ...] = ()  # What the compiler and a profiler say of each launch.


@dataclass(frozen=True)
class Coverage:
    """How much was checked."""

    calls: int
    unseen_shapes: int  # Those that the kernel ran on.
    declined: tuple[str, ...]  # Trials on which it raised NotImplementedError.
    tolerance: float  # On the task's own inputs, relative to the output's scale.


@dataclass(frozen=True)
class Evaluation:
    status: Status
    reason: str = ""
    cell: Cell | None = None
    timings: tuple[Timing, ...] = ()
    profile: Profile | None = None
    coverage: Coverage | None = None
    notes: tuple[str, ...] = ()
    hardware: str = ""
    program: str = ""  # A digest of what was run: the same for files that compile to the same thing.
    twin: int | None = None  # The earlier candidate that it is the same as. It was then not run.
    kind: Kind = "cpu"

    @property
    def cell_name(self) -> str:
        return cell_name(self.cell, self.kind) if self.cell else ""

    @property
    def speedup(self) -> dict[str, float | None] | None:
        """By baseline, as the geometric mean over the workloads. None where nothing was measured."""
        if not self.timings:
            return None
        return {name: ratio.median if (ratio := self.ratio(name)) else None for name in ("eager", "compile")}

    @cached_property
    def fitness(self) -> float:
        """What candidates are ranked by: the speed-up over eager. Zero if it is wrong, and one for all unmeasured."""
        if self.status != "ok":
            return float(self.status == "unmeasured")
        return ratio.median if (ratio := self.ratio("eager")) else 0.0

    @property
    def beats_pytorch(self) -> bool:
        """Faster than every baseline that was timed, by more than the measurement's doubt and by 2% at least."""
        ratios = [ratio for name in ("eager", "compile") if (ratio := self.ratio(name))]
        return bool(ratios) and all(ratio.low > 1 and ratio.median > 1.02 for ratio in ratios)

    def ratio(self, baseline: str) -> Ratio | None:
        ratios = [timing.speedup[baseline] for timing in self.timings if baseline in timing.speedup]
        if not ratios or len(ratios) < len(self.timings):
            return None
        if len(ratios) == 1:
            return ratios[0]
        return Ratio(*map(geometric_mean, zip(*((r.median, r.low, r.high) for r in ratios), strict=True)))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict` followed by a trip through JSON."""

        def tupled(values: dict[str, Any]) -> dict[str, Any]:
            return {name: tuple(value) if isinstance(value, list) else value for name, value in values.items()}

        def timing(values: dict[str, Any]) -> Timing:
            ratios: Any = {name: Ratio(**each) for name, each in values["speedup"].items()}
            return Timing(**values | {"speedup": ratios})

        parts: dict[str, Any] = {
            "timings": tuple(map(timing, values["timings"])),
            "profile": values["profile"] and Profile(**tupled(values["profile"])),
            "coverage": values["coverage"] and Coverage(**tupled(values["coverage"])),
        }
        return cls(**tupled(values) | parts)
