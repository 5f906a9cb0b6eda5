"""Building, checking, timing and describing a candidate. The values here need no PyTorch."""

from .results import (
    AXES,
    AXES_BY_KIND,
    Cell,
    Evaluation,
    Job,
    Kind,
    Limit,
    Ratio,
    Roofline,
    SearchSpace,
    Status,
    Timing,
    cell_name,
)

__all__ = [
    "AXES",
    "AXES_BY_KIND",
    "Cell",
    "Evaluation",
    "Job",
    "Kind",
    "Limit",
    "Ratio",
    "Roofline",
    "SearchSpace",
    "Status",
    "Timing",
    "cell_name",
]
