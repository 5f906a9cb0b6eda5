"""A run's store, and the grid that is rebuilt from it. `grid.Grid` imports pyribs, which takes seconds."""

from .records import Best, Call, Candidate, Proposal, Variant
from .store import Store

__all__ = ["Best", "Call", "Candidate", "Proposal", "Store", "Variant"]
