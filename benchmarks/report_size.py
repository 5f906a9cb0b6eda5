"""How long `inspect` and `report` take on a large run, how large the report is, and how soon a browser shows it.

The run is a real search on simulated devices with a simulated model. It is made only if the folder holds none.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kernelqd.cli.inspect import PARTS
from loop_cost import command
from simulated import TASK

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from browser import CHROMIUM, Browser


def seconds_of(*words: object) -> float:
    began = time.perf_counter()
    subprocess.run([Path(sys.executable).with_name("kernelqd"), *words], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder, or where to make one")
    parser.add_argument("--candidates", type=int, default=20_000)
    args = parser.parse_args()
    if not args.run.exists():
        options = [f"task={TASK}", f"run_dir={args.run}", f"budget.evaluations={args.candidates}"]
        command(
            "search", *options, "memory.enabled=false", "llm.model=simulated", "budget.calls=1000000", with_llm=True
        )
    print(f"the store: {(args.run / 'store.sqlite').stat().st_size / 1e6:.0f} MB")
    for words in (["--help"], *(["inspect", args.run, *part] for part in ([], ["1"], *zip(PARTS)))):
        print(f"{' '.join(map(str, words))}: {seconds_of(*words):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds_of("report", args.run, "--to", file := Path(folder, "report.html"))
        print(f"report: {seconds:.1f} s, {file.stat().st_size / 1e6:.1f} MB")
        if CHROMIUM:
            load(file, Path(folder, "profile"))


def load(file: Path, profile: Path) -> None:
    with Browser(profile) as browser:
        began = time.perf_counter()
        browser.open(file)
        drawn = time.perf_counter()
        browser.point_at(".grid a", click=True)
        browser.until("document.querySelector('dialog[open] .code')")
        print(f"every chart is drawn after {drawn - began:.1f} s; a cell opens in {time.perf_counter() - drawn:.2f} s")


if __name__ == "__main__":
    main()
