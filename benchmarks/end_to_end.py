"""Search, export, install elsewhere, and run the package's benchmark. Target: the two figures within 10%."""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

HERE = Path(__file__).parent
KERNELQD = Path(sys.executable).with_name("kernelqd")
PROCESSES = 3


def output(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), text=True)


def measure_elsewhere(package: Path, folder: Path) -> dict[str, float]:
    """In a new environment that borrows PyTorch from this one, and in which kernelqd cannot be imported."""
    venv.create(folder)
    site = next(folder.glob("lib/python*/site-packages"))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    output(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site, package)
    shutil.rmtree(package / "fast")
    runs = [output(folder / "bin" / "python", package / "benchmark.py") for _ in range(PROCESSES)]
    return {
        name: statistics.median(statistics.geometric_mean(map(float, re.findall(pattern, run))) for run in runs)
        for name, pattern in {"eager": r"([\d.]+)x eager", "compile": r"([\d.]+)x torch.compile"}.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tasks", nargs="*", default=["cross_entropy", "linear_silu", HERE.parent / "examples" / "gated_norm.py"]
    )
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
        columns = " | ".join(f"{speedup['eager']:.2f}x, {speedup['compile']:.2f}x" for speedup in figures)
        print(f"| {Path(task).stem} | {seconds:.0f} s | {summary['cells']['filled']} | {columns} |", flush=True)


if __name__ == "__main__":
    main()
