"""The options, as typed values. Importing this does not import Hydra; `compose` does."""

from .errors import RunError, UsageError, nearest
from .files import read_python
from .schema import BudgetConfig, ClusterConfig, Config, EvalConfig, LlmConfig, MemoryConfig, SearchConfig

__all__ = [
    "BudgetConfig",
    "ClusterConfig",
    "Config",
    "EvalConfig",
    "LlmConfig",
    "MemoryConfig",
    "RunError",
    "SearchConfig",
    "UsageError",
    "nearest",
    "read_python",
]
