"""The type of every option. The YAML files beside this one hold the presets and say what each means."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self
from urllib.parse import urlsplit

from .errors import UsageError, nearest

BASELINES = ("eager", "compile")
DTYPES = ("float32", "float16", "bfloat16", "float64")


def _require_positive(group: str, **values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise UsageError(f"{group}.{name} must be a number above zero, not {value}.")


@dataclass(frozen=True)
class BudgetConfig:
    evaluations: int | None = 100
    minutes: float | None = None
    usd: float | None = None

    def __post_init__(self) -> None:
        _require_positive("budget", **asdict(self))
        if self.evaluations is None and self.minutes is None and self.usd is None:
            raise UsageError("A run needs a limit: set budget.evaluations, budget.minutes or budget.usd.")


@dataclass(frozen=True)
class EvalConfig:
    baselines: list[str] = field(default_factory=lambda: list(BASELINES))
    timeout: float | None = None
    memory_gb: float | None = None
    tolerance: float | None = None
    tf32: bool = False
    allow_constant_output: bool = False

    def __post_init__(self) -> None:
        _require_positive("eval", timeout=self.timeout, memory_gb=self.memory_gb, tolerance=self.tolerance)
        for name in self.baselines:
            if name not in BASELINES:
                raise UsageError(f"eval.baselines has no baseline {name}. {nearest(name, BASELINES)}")


@dataclass(frozen=True)
class LlmConfig:
    model: str | None = None
    api_base: str | None = None
    command: str | None = None
    concurrency: int = 2
    temperature: float | None = None
    max_tokens: int | None = None
    timeout: float = 600.0

    def __post_init__(self) -> None:
        _require_positive("llm", concurrency=self.concurrency, max_tokens=self.max_tokens, timeout=self.timeout)
        if self.model and self.command:
            raise UsageError("Set llm.model or llm.command, not both.")
        if self.api_base and not self.model:
            raise UsageError("llm.api_base needs llm.model, the name that the server knows the model by.")
        if self.api_base and not self.api_base.startswith(("http://", "https://")):
            raise UsageError("llm.api_base must start with http:// or https://.")
        if self.api_base and ("@" in urlsplit(self.api_base).netloc or "key=" in self.api_base.lower()):
            raise UsageError("llm.api_base is saved with the run, so it may hold no key. Use the environment.")

    @property
    def enabled(self) -> bool:
        return bool(self.model or self.command)


@dataclass(frozen=True)
class ClusterConfig:
    builders: int | None = None

    def __post_init__(self) -> None:
        _require_positive("cluster", builders=self.builders)


@dataclass(frozen=True)
class Config:
    task: str | None = None
    sizes: dict[str, Any] = field(default_factory=dict)
    dtype: str | None = None
    backend: str = "cpp"
    start_from: list[str] = field(default_factory=list)
    run_dir: str | None = None
    seed: int = 0
    budget: BudgetConfig = field(default_factory=BudgetConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    llm: LlmConfig = field(default_factory=LlmConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        if self.dtype is not None and self.dtype not in DTYPES:
            raise UsageError(f"There is no dtype {self.dtype}. {nearest(self.dtype, DTYPES)}")
        if self.seed < 0:
            raise UsageError(f"seed must be zero or more, not {self.seed}.")

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """The inverse of `dataclasses.asdict`. Options added since `values` was saved take their defaults."""
        return cls(**values | {name: kind(**values.get(name, {})) for name, kind in GROUPS.items()})


GROUPS = {"budget": BudgetConfig, "eval": EvalConfig, "llm": LlmConfig, "cluster": ClusterConfig}
