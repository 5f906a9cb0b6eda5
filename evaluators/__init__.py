"""Building, checking, timing and describing a candidate. The values here need no PyTorch.

A folder imports only from those below it.

cluster       which device takes a job: local or Ray
host          the trusted side: an evaluation's steps, and the verdict
timing        rounds, statistics and bounds
correctness   trials, the float64 reference and the comparison
worker        the untrusted side: what runs beside a candidate
build         compiling, and the caches
backends      one folder a language, and the devices
isolation     processes and the sandbox
protocol      jobs, results, and the typed messages between processes
"""

from .protocol.jobs import Job, SearchSpace, SettingResult, Sweep
from .protocol.results import (
    AXES,
    AXES_BY_KIND,
    BASELINE_NAMES,
    EXPERT,
    Breakdown,
    Cell,
    Evaluation,
    Kind,
    Limit,
    Ratio,
    Region,
    Roofline,
    Status,
    Timing,
    cell_name,
)

__all__ = [
    "AXES",
    "AXES_BY_KIND",
    "BASELINE_NAMES",
    "EXPERT",
    "Breakdown",
    "Cell",
    "Evaluation",
    "Job",
    "Kind",
    "Limit",
    "Ratio",
    "Region",
    "Roofline",
    "SearchSpace",
    "SettingResult",
    "Status",
    "Sweep",
    "Timing",
    "cell_name",
]
