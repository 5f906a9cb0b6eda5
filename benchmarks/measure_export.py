"""Time an installed export against PyTorch as a user would: one input, one process, and nothing of kernelqd."""

import copy
import importlib
import json
import statistics
import sys
import timeit

import torch


def main() -> None:
    package = importlib.import_module(sys.argv[1])
    task = package.reference
    model, fast = task.Model(*task.get_init_inputs()).eval(), package.ModelNew(*task.get_init_inputs()).eval()
    fast.load_state_dict(model.state_dict())
    sides, inputs = {"kernel": fast, "eager": model, "compile": torch.compile(model)}, task.get_inputs()
    times: dict[str, list[float]] = {name: [] for name in sides}
    with torch.no_grad():
        # In float64, since the first threaded float32 call into MKL's vector maths is now and then good to four digits.
        exact = copy.deepcopy(model).double()(*(x.double() if x.is_floating_point() else x for x in inputs))
        torch.testing.assert_close(fast(*inputs), exact.float(), rtol=1e-4, atol=1e-5)
        timers = {name: timeit.Timer(lambda side=side: side(*inputs)) for name, side in sides.items()}
        for timer in timers.values():
            timer.timeit(100)
        calls = {name: max(1, int(0.03 * 20 / timer.timeit(20))) for name, timer in timers.items()}
        for _ in range(30):
            for name, timer in timers.items():
                times[name].append(timer.timeit(calls[name]) / calls[name])
    ratios = {name: [b / k for b, k in zip(times[name], times["kernel"], strict=True)] for name in ("eager", "compile")}
    print(json.dumps({name: statistics.median(each) for name, each in ratios.items()}))


if __name__ == "__main__":
    main()
