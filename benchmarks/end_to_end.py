"""Search, export, install elsewhere, and run the package's benchmark. Target: within 5% of the export's figure."""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import Any

KERNELQD = Path(sys.executable).with_name("kernelqd")
PROCESSES = 3


def output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def measure_elsewhere(package: Path, folder: Path) -> list[float]:
    """In a new environment that borrows PyTorch from this one, and in which kernelqd cannot be imported."""
    venv.create(folder)
    site = next(folder.glob("lib/python*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    output(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, package)
    shutil.rmtree(package / "fast")
    runs = [output(folder / "bin" / "python", package / "benchmark.py", "--eager-only") for _ in range(PROCESSES)]
    return sorted(statistics.geometric_mean(map(float, re.findall(r"([\d.]+)x eager", run))) for run in runs)


def measure(task: str, evaluations: int, folder: Path) -> dict[str, Any]:
    run, package = folder / "run", folder / "package"
    options = [f"budget.evaluations={evaluations}", "eval.baselines=[eager]", "memory.enabled=false"]
    output(KERNELQD, "search", f"task={task}", f"run_dir={run}", *options)
    best = json.loads(output(KERNELQD, "inspect", run, "--json"))["best"]
    exported = output(KERNELQD, "export", run, "--to", package, "--name", "fast", "--candidate", best["id"], "--json")
    figures = {"search": best["speedup"]["eager"], "quoted": json.loads(exported)["speedup"]["eager"]}
    return figures | {"installed": measure_elsewhere(package, folder / "env")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", help="names or files")
    parser.add_argument("--evaluations", type=int, default=3)
    parser.add_argument("--to", type=Path, required=True, help="a JSON file for the results; run again to resume")
    args = parser.parse_args()
    results = json.loads(args.to.read_text()) if args.to.exists() else {}
    print("| Task | The search's | The export's | Installed (range) | Export over installed |\n|---|---|---|---|---|")
    for task in args.tasks:
        if task not in results:
            with tempfile.TemporaryDirectory() as folder:
                results[task] = measure(task, args.evaluations, Path(folder))
            args.to.write_text(json.dumps(results))
        search, quoted, installed = results[task].values()
        median = statistics.median(installed)
        columns = f"{search:.2f}x | {quoted:.2f}x | {median:.2f}x ({installed[0]:.2f} to {installed[-1]:.2f})"
        print(f"| `{Path(task).stem}` | {columns} | {quoted / median - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
