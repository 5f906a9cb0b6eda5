"""A run's store, and the grid that is rebuilt from it. `grid.Grid` imports pyribs, which takes seconds."""

from .plan import Plan
from .records import Best, Call, Candidate, Proposal, Strategy, Variant
from .store import Store

__all__ = ["Best", "Call", "Candidate", "Plan", "Proposal", "Store", "Strategy", "Variant"]
