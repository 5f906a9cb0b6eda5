"""The search: a loop that keeps an evaluator busy with what the mutators propose, until a budget is spent.

The names in `__all__` are kernelqd's Python API. All else is internal.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ..conf import RunError, UsageError

if TYPE_CHECKING:
    from .api import Result, open_run, optimize

__all__ = ["Result", "RunError", "UsageError", "open_run", "optimize"]


def __getattr__(name: str) -> Any:
    """The API imports PyTorch, which most commands do without."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(importlib.import_module(".api", __name__), name)
