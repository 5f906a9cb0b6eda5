"""What the driver asks of a service. A request names the type of its result."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from ...conf import EvalConfig
from ...tasks import TaskSpec
from ..protocol.jobs import Built, Job, SearchSpace, SettingResult, Sweep
from ..protocol.results import Breakdown, Evaluation
from ..protocol.target import Target
from .interface import DeviceInfo

T = TypeVar("T")


class Request(Generic[T]):
    pass


@dataclass(frozen=True)
class GetNodeId(Request[str]):
    """Ray's."""


@dataclass(frozen=True)
class FindTarget(Request[Target]):
    """Among the devices that Ray has given the actor."""

    backend: str
    arch: str | None
    uses_gpu: bool
    least_threads: int


@dataclass(frozen=True)
class OpenBuilder(Request[None]):
    spec: TaskSpec
    config: EvalConfig
    target: Target


@dataclass(frozen=True)
class Opened:
    device: DeviceInfo
    warnings: list[str]


@dataclass(frozen=True)
class OpenEvaluator(Request[Opened]):
    """It builds too."""

    spec: TaskSpec
    config: EvalConfig
    target: Target


@dataclass(frozen=True)
class BuildResult:
    built: Built | Evaluation  # The second is a refusal.
    search_space: SearchSpace | None = None


@dataclass(frozen=True)
class Build(Request[BuildResult]):
    source: str
    for_trials: bool = False
    with_search_space: bool = False


class BuildSetting(Build):
    """For a sweep, or of a parent."""


@dataclass(frozen=True)
class GetSearchSpace(Request[SearchSpace]):
    source: str


@dataclass(frozen=True)
class Measure(Request[Evaluation]):
    job: Job
    built: Built
    parent: Built | None = None  # The build of the job's parent, if it is to be timed.


@dataclass(frozen=True)
class ProfileKernel(Request[Breakdown]):
    source: str
    built: Built
    workload: int


@dataclass(frozen=True)
class ProfileBaselines(Request[dict[str, Breakdown]]):
    pass


@dataclass(frozen=True)
class RunSweep(Request[list[SettingResult]]):
    sweep: Sweep
    builds: list[Built]


@dataclass(frozen=True)
class SelfTest(Request[None]):
    """It is answered only if the service can get through its work on the reference itself."""
