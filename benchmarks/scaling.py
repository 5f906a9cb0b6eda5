"""How busy one driver keeps many evaluators. The actors, Ray, the dispatcher and the search are real.

Device time, build time and the model's latency are SIMULATED, by sleeping. No kernel is built or run.
"""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import simulated
from kernelqd.cli.main import run
from kernelqd.conf import ClusterConfig
from kernelqd.evaluators.cluster.connection import connected, private_ray
from kernelqd.evaluators.cluster.dispatcher import Dispatcher, Slot
from kernelqd.search.loop import Loop

BUILDS = 8  # At once, by each builder.


def dispatcher_for(devices: list, builders: list) -> Dispatcher:
    dispatcher = Dispatcher(simulated.Devices().device, print)
    for actor in devices:
        dispatcher.add(Slot("a device", actor.call, builds=0, measurements=1))
    for actor in builders:
        dispatcher.add(Slot("a builder", actor.call, builds=BUILDS, measurements=0))
    return dispatcher


def measure(devices: list, builders: list, seconds: float, args: argparse.Namespace, latency: float | None) -> None:
    for opened in [actor.call(simulated.SetSeconds(seconds)) for actor in devices + builders]:
        opened.result()
    clocks, search = [], Loop.search

    def timed_search(loop: Loop) -> str:
        clocks.append((time.time(), time.process_time()))
        try:
            return search(loop)
        finally:
            clocks.append((time.time(), time.process_time()))

    options = [f"task={simulated.TASK}", "budget.evaluations=null", f"budget.minutes={args.minutes}"]
    options.append("search.settings_per_sweep=1")  # So that every job is one build and one timing.
    if latency:
        calls = round(len(devices) * latency / seconds)
        options += ["llm.model=simulated", "budget.calls=1000000", f"llm.concurrency={calls}", "search.strategies=24"]
    with contextlib.ExitStack() as stack:
        cluster = dispatcher_for(devices, builders)
        stack.enter_context(mock.patch("kernelqd.search.run.open_cluster", lambda *_: cluster))
        stack.enter_context(mock.patch.object(Loop, "search", timed_search))
        stack.enter_context(simulated.simulated_model(latency) if latency else contextlib.nullcontext())
        stack.enter_context(contextlib.redirect_stdout(stack.enter_context(Path(os.devnull).open("w"))))
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir="."))
        assert run(["search", *options, "memory.enabled=false", f"run_dir={folder}"]) == 0
    (began, cpu_began), (ended, cpu_ended) = clocks
    timings = [actor.call(simulated.GetTimings()) for actor in devices]
    spans = [span for answer in timings for span in answer.result() if began < span[0] < ended]

    def busy(start: float, end: float) -> float:
        return sum(max(0, min(b, end) - max(a, start)) for a, b in spans) / (end - start) / len(devices)

    cost, model = (cpu_ended - cpu_began) / len(spans), f"a model that takes {latency:g} s" if latency else "no model"
    print(
        f"{len(devices)} evaluators, {seconds:g} s a timing, {model}: busy {busy(began, ended):.1%} of the search, "
        f"{busy((began + ended) / 2, ended - 4 * seconds):.1%} in its second half; {len(spans) / (ended - began):.0f} "
        f"evaluations a second; the driver's CPU time {1e3 * cost:.1f} ms each",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluators", type=int, default=32)
    parser.add_argument("--seconds", type=float, nargs="+", default=[1.0], help="of a timing, and of a build")
    parser.add_argument("--latency", type=float, nargs="+", default=[0, 10], help="of the model; 0 is no model")
    parser.add_argument("--minutes", type=float, default=2, help="of each search")
    args = parser.parse_args()
    with private_ray(), connected(ClusterConfig("ray")):
        import ray
        from kernelqd.evaluators.cluster.actors import Actor, living_nodes

        ray.cloudpickle.register_pickle_by_value(simulated)
        placed = simulated.SleepingService, living_nodes(), {"num_cpus": 0}
        devices = [Actor(*placed, 1) for _ in range(args.evaluators)]
        builders = [Actor(*placed, BUILDS) for _ in range(2 * args.evaluators // BUILDS)]
        for seconds in args.seconds:
            for latency in args.latency:
                measure(devices, builders, seconds, args, latency)


if __name__ == "__main__":
    main()
