"""How near large synthesised kernels come to the machine's peaks, untuned. Each figure is the best of several turns.

Targets: products reach 80% of the arithmetic peak and beat OpenBLAS; memory-bound tasks reach 85% of the bandwidth.
"""

import functools
import os
import sys
import time
from collections.abc import Callable

import numpy as np  # Before OpenMP binds this thread, or OpenBLAS's threads would inherit one core.
import torch
from kernelqd.evaluators.backends.cpp.device import PEAKS_SOURCE, CpuDevice
from kernelqd.evaluators.isolation.worker_pool import CPU_TIMING_ENVIRONMENT
from kernelqd.mutators.synthesis import Structures
from kernelqd.runtime import cpp
from kernelqd.tasks import TaskSpec, read_task
from kernelqd.tasks.modules import run_module
from kernelqd.tasks.task import Task
from threadpoolctl import threadpool_info

N, ROWS, COLS, TURNS = 2048, 8192, 4096, 12
PRODUCT = f"""
import torch
n = {N}
class Model(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(n, n))
    def forward(self, a, b):
        return a @ RIGHT
def get_inputs():
    return [torch.randn(n, n), torch.randn(n, n)]
def get_init_inputs():
    return [n]
"""


def kernel_of(task: Task, **choices: str) -> Callable[[], object]:
    structures = Structures(task)
    model = run_module(structures.source(structures.schedule(**choices)), "kernel", {}).ModelNew(*task.init_inputs())
    getattr(model, "prepare", int)()
    inputs = task.inputs()
    return lambda: model(*inputs)


def fastest(calls: dict[str, Callable[[], object]], pause: float = 0.0) -> dict[str, float]:
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(TURNS):
        for name, call in calls.items():
            time.sleep(pause)
            for _ in range(2):
                began = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - began)
    return best


def products() -> None:
    peak = max(CpuDevice().measure_peaks().flops for _ in range(3))
    print(f"the arithmetic peak: {peak / 1e9:.0f} GFLOP/s")
    a, b = torch.randn(2, N, N)
    blas = next(library["internal_api"] for library in threadpool_info() if "numpy" in library["filepath"])
    calls = {"PyTorch": lambda: a @ b, f"NumPy's {blas}": lambda: np.matmul(a.numpy(), b.numpy())}
    for title, right in (("two activations", "b"), ("packed weights", "self.weight")):
        calls[f"synthesised, {title}"] = kernel_of(Task(TaskSpec("product", PRODUCT.replace("RIGHT", right))))
    for name, seconds in fastest(calls, pause=0.2).items():  # The last library's threads spin for a while.
        print(f"{N}^3 product, {name}: {2 * N**3 / seconds / 1e9:.0f} GFLOP/s, {2 * N**3 / seconds / peak:.0%}")


def memory_bound(name: str, tensors: int) -> None:
    """Other machines on a host take bandwidth as they please, so it is measured in the same turns."""
    task, x = Task(read_task(name, {"rows": ROWS, "cols": COLS})), torch.ones(tensors * ROWS * COLS)
    sweep = functools.partial(cpp(PEAKS_SOURCE.read_text()).sweep, x, len(x), 1)
    ways = {"read": lambda: sweep(0, 0), "copy": lambda: sweep(1, 0), "streamed copy": lambda: sweep(1, 1)}
    kernels = {memory: kernel_of(task, memory=memory) for memory in ("prefetch", "stream")}
    times = fastest(ways | kernels)
    least = min(times[way] for way in ways)
    shares = ", ".join(f"{memory} {least / times[memory]:.0%}" for memory in kernels)
    print(f"{name}, {ROWS} x {COLS}: {shares} of {x.nbytes / least / 1e9:.1f} GB/s")


def main() -> None:
    if not CPU_TIMING_ENVIRONMENT.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | CPU_TIMING_ENVIRONMENT)
    torch.set_grad_enabled(False)
    products()
    for name, tensors in (("softmax", 2), ("layer_norm", 2), ("add_rmsnorm", 3), ("swiglu", 3)):
        memory_bound(name, tensors)


if __name__ == "__main__":
    main()
