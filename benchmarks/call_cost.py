"""What an export's checks add to an eager call, on a layer so small that its kernel takes next to no time."""

import importlib
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

import torch
from kernelqd.search import optimize

ROUNDS, CALLS = 200, 500


@torch.no_grad()
def main() -> None:
    layer, x = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.SiLU()), torch.randn(4, 16)
    with tempfile.TemporaryDirectory() as folder:
        options = ["eval.baselines=[eager]", "memory.enabled=false"]
        result = optimize(layer, x, evaluations=1, run_dir=Path(folder, "run"), options=options, verbose=False)
        sys.path.append(str(result.export(Path(folder, "package"), "fast")))
        bare = importlib.import_module("fast.kernel").ModelNew()
        bare.prepare()
        sides = {"PyTorch": layer, "the bare kernel": bare, "the export": result.module}
        timers = {name: timeit.Timer("side(x)", globals={"side": side, "x": x}) for name, side in sides.items()}
        rounds = [{name: timer.timeit(CALLS) / CALLS for name, timer in timers.items()} for _ in range(ROUNDS)]
    for name in sides:
        ratio = statistics.median(times["PyTorch"] / times[name] for times in rounds)
        print(f"{name}: {statistics.median(times[name] for times in rounds) * 1e6:.1f} µs a call, {ratio:.2f}x")


if __name__ == "__main__":
    main()
