"""Search, export, install elsewhere, and measure again independently. Target: the two figures within 10%."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

from kernelqd.tasks import builtin_tasks

HERE = Path(__file__).parent
KERNELQD = Path(sys.executable).with_name("kernelqd")
PROCESSES = 3
# As a careful user would set them: memory stays with the process, and threads stay on their cores.
CONDITIONS = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40), "OMP_PROC_BIND": "spread"}


def output(*command: object, **environment: str) -> str:
    return subprocess.check_output(list(map(str, command)), text=True, env=os.environ | environment)


def measure_elsewhere(package: Path, folder: Path) -> dict[str, float]:
    """In a new environment that borrows PyTorch from this one, and in which kernelqd cannot be imported."""
    venv.create(folder)
    site = next(folder.glob("lib/python*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    output(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, package)
    command = [folder / "bin" / "python", "-P", HERE / "measure_export.py", "fast"]
    runs = [json.loads(output(*command, **CONDITIONS)) for _ in range(PROCESSES)]
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*builtin_tasks(), HERE.parent / "examples" / "gated_norm.py"])
    print("| Task | Search | Cells | Reported: eager, compile | Export: eager, compile |\n|---|---|---|---|---|")
    for task in parser.parse_args().tasks:
        with tempfile.TemporaryDirectory() as temporary:
            run, package = Path(temporary, "run"), Path(temporary, "package")
            started = time.perf_counter()
            output(KERNELQD, "search", f"task={task}", "budget=quick", f"run_dir={run}")
            seconds = time.perf_counter() - started
            summary = json.loads(output(KERNELQD, "inspect", run, "--json"))
            output(KERNELQD, "export", run, "--to", package, "--name", "fast")
            figures = summary["best"]["speedup"], measure_elsewhere(package, Path(temporary, "env"))
        columns = " | ".join(f"{each['eager']:.2f}x, {each['compile']:.2f}x" for each in figures)
        print(f"| {Path(task).stem} | {seconds:.0f} s | {summary['cells']['filled']} | {columns} |", flush=True)


if __name__ == "__main__":
    main()
