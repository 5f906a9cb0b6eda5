"""A run's store, and the grid that is rebuilt from it.

The records need no library. `Store` and `Plan` import sqlite-utils when first asked for, and `grid.Grid` pyribs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from .records import SPECIALIST_LEAD, Best, Call, Candidate, Episode, Proposal, Strategy, ToolCall, Variant

if TYPE_CHECKING:
    from .plan import Plan
    from .store import Store

__all__ = [
    "SPECIALIST_LEAD",
    "Best",
    "Call",
    "Candidate",
    "Episode",
    "Plan",
    "Proposal",
    "Store",
    "Strategy",
    "ToolCall",
    "Variant",
]


def __getattr__(name: str) -> Any:
    if name not in ("Plan", "Store"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f".{name.lower()}", __name__), name)
