"""Building, checking, timing and describing a candidate. The values here need no PyTorch."""

from .results import AXES, Cell, Evaluation, Job, Limit, Ratio, Roofline, SearchSpace, Status, Timing, cell_name

__all__ = [
    "AXES",
    "Cell",
    "Evaluation",
    "Job",
    "Limit",
    "Ratio",
    "Roofline",
    "SearchSpace",
    "Status",
    "Timing",
    "cell_name",
]
