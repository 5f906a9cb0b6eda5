"""Nsight Compute's view of one call."""

import csv
import shutil
from pathlib import Path

METRICS = {
    "gpu__time_duration.sum": "time",
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "DRAM throughput",
    "sm__throughput.avg.pct_of_peak_sustained_elapsed": "SM throughput",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "achieved occupancy",
    "lts__t_sector_hit_rate.pct": "L2 hit rate",
    "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum": "shared memory bank conflicts",
    "smsp__warp_issue_stalled_long_scoreboard_per_warp_active.pct": "stalls on memory",
    "smsp__warp_issue_stalled_barrier_per_warp_active.pct": "stalls on barriers",
}
MOST_LAUNCHES = 8


def is_installed() -> bool:
    return bool(shutil.which("ncu"))


def command(log: Path) -> list[str]:
    """What to start a process with. It leaves the GPU's clocks alone."""
    switches = {"target-processes": "all", "profile-from-start": "off", "clock-control": "none", "log-file": log}
    switches |= {"launch-count": MOST_LAUNCHES, "metrics": ",".join(METRICS)}
    return ["ncu", "--csv", *(word for name, value in switches.items() for word in (f"--{name}", str(value)))]


def read_metrics(log: str) -> list[str]:
    """A line for each launch."""
    launches: dict[tuple[str, str], list[str]] = {}
    for row in csv.DictReader(line for line in log.splitlines() if line.startswith('"')):
        if label := METRICS.get(row.get("Metric Name", "")):
            value = f"{label} {row['Metric Value']} {row['Metric Unit']}".strip().replace(" %", "%")
            launches.setdefault((row["ID"], row["Kernel Name"][:80]), []).append(value)
    return [f"Nsight Compute on {name}: {', '.join(values)}" for (_, name), values in launches.items()]
