"""Settings of one kernel tried in a minute, with their builds cached, beside a revision. Target: 3x that of 1505bfe.

A revision with no sweeps evaluates every setting. With sweeps, the best setting of each one is then evaluated.
`cuda` and `triton` run on the tests' simulated GPU, so they show the evaluator's own cost and nothing of a GPU's.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import time

from kernelqd import evaluators
from kernelqd.conf import SearchConfig
from kernelqd.mutators.params import with_params
from kernelqd.mutators.synthesis import Structures
from kernelqd.tasks import read_task
from kernelqd.tasks.task import Task
from revisions import HAS_SWEEPS, ROOT, Evaluations, add_tree_options, trees

sys.path.append(str(ROOT / "tests"))
from simulation import SimulatedGpus

ON_CPU = "add_rmsnorm", {"rows": 512, "cols": 1024}
SIMULATED = (
    "swiglu",
    {"rows": 4, "cols": 128},
)  # With no barriers, which take the simulation a tenth of a second a call.


def measure(backend: str, most: int) -> tuple[int, float, float]:
    """How many settings were tried, the seconds in sweeps, and the seconds in evaluations."""
    spec = read_task(*(ON_CPU if backend == "cpp" else SIMULATED))
    baselines = "[eager,compile]" if backend == "cpp" else "[eager]"
    with Evaluations(spec, [f"backend={backend}", f"eval.baselines={baselines}"]) as evaluations:
        seeds = [seed.source for seed in Structures(Task(spec), evaluations.target).seeds()[:4]]
        seed = max(seeds, key=lambda source: len(evaluations.cluster.search_space(source)))
        settings = list(evaluations.cluster.search_space(seed))
        programs: dict[str, str] = {}  # Settings that compile to the same program count once.
        for setting in random.Random(0).sample(settings, len(settings)):
            if len(programs) < most:
                programs.setdefault(evaluations.build(source := with_params(seed, setting)), source)
        sources = list(programs.values())
        if backend == "cpp":
            evaluations.confirm(seed)
        evaluations.search(seed)  # The elite whose settings these are.
        began, sweeping = time.perf_counter(), 0.0
        if HAS_SWEEPS:
            size = SearchConfig().settings_per_sweep
            sweeping = sum(sweep(evaluations, sources[i : i + size]) for i in range(0, len(sources), size))
        else:
            evaluations.search(*sources)
        return len(sources), sweeping, time.perf_counter() - began - sweeping


def sweep(evaluations: Evaluations, sources: list[str]) -> float:
    """The seconds that it took, apart from its finalist's evaluation."""
    began = time.perf_counter()
    results = evaluations.cluster.sweep(evaluators.Sweep(tuple(sources))).result()
    seconds = time.perf_counter() - began
    assert all(result.status == "ok" for result in results), results
    evaluations.search(max(zip(results, sources, strict=True), key=lambda pair: pair[0].fitness)[1])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("backend", choices=["cpp", "cuda", "triton"])
    parser.add_argument("--settings", type=int, default=16, help="at most")
    add_tree_options(parser)
    args, rates = parser.parse_args(), []
    with trees(args) as sides, contextlib.ExitStack() as stack:
        environment = {}
        if args.backend != "cpp":
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            environment = stack.enter_context(SimulatedGpus(folder)).environment
        for tree in sides:
            count, sweeping, evaluating = tree.call(measure, args.backend, args.settings, environment=environment)
            rates.append(60 * count / (sweeping + evaluating))
            line = f"{tree.name}, {args.backend}: {count} settings, {rates[-1]:.0f} a minute"
            line += f" ({rates[-1] / rates[0]:.1f}x)" if rates[1:] else ""
            if sweeping:
                line += f" with the finalists' evaluations, and {60 * count / sweeping:.0f} in sweeps alone"
                line += f" ({60 * count / sweeping / rates[0]:.1f}x)" if rates[1:] else ""
            print(line, flush=True)


if __name__ == "__main__":
    main()
