"""A cluster on which a kernel's speed is its SPEED, and replies that hold such kernels."""

import itertools
import re
from concurrent.futures import Future
from dataclasses import replace

from helpers import task_text
from kernelqd.evaluators import Evaluation, Job, Ratio, Roofline, SearchSpace, SettingResult, Timing
from kernelqd.evaluators.protocol.results import Breakdown, Coverage, Profile, Region

UNLOWERED = task_text("x.cumsum(1, dtype=torch.float64).float()") + "INSTRUCTIONS = 'Keep it short.'\n"
KEY = "sk-made-up-0123456789"


def measured(speed, cell=(0, 0, 0)):
    timing = Timing(
        "n=1", {"kernel": 1e-3 / speed, "eager": 1e-3}, {"eager": Ratio(speed, speed, speed)}, 5, "warm", 0.1, "x"
    )
    return Evaluation("ok", "", cell, (timing,), Profile(("f",), (), 1.0), Coverage(1, 1, (), 1e-6), hardware="none")


def evaluation_of(source):
    facts = {"SPEED": 1.0, "CELL": (0, 0, 0), "ERROR": None}
    exec("\n".join(re.findall(r"^(?:PARAMS|SPEED|CELL|ERROR) = .*", source, re.MULTILINE)), facts)
    return Evaluation("wrong", facts["ERROR"]) if facts["ERROR"] else measured(facts["SPEED"], facts["CELL"])


def setting_result(evaluation):
    speedups = {timing.workload: timing.speedup["eager"].median for timing in evaluation.timings}
    return SettingResult(evaluation.status, evaluation.reason, speedups)


def done(result):
    (future := Future()).set_result(result)
    return future


class StandIn:
    hardware, capacity = "none", 2

    def __init__(self, spec, config, note):
        from kernelqd.evaluators.backends import choose_targets
        from kernelqd.evaluators.cluster.interface import DeviceInfo

        target = choose_targets(config.backend, config.arch, config.cluster.gpus)[0]
        self.device = DeviceInfo(
            target, self.hardware, "a stand-in", [Roofline("n=1", "other", 4096, 0, 1e-4, "cache")]
        )

    def submit(self, job, find_duplicate=None):
        evaluation = evaluation_of(job.source)
        if job.parent and evaluation.fitness:
            evaluation = replace(
                evaluation, over_parent=Ratio(*[evaluation.fitness / evaluation_of(job.parent).fitness] * 3)
            )
        return done(evaluation)

    def profile(self, source, workload):
        return done(Breakdown("ok", "", "n=1", (Region("the loop at line 3", 1e-4, 0.9, "2 spills"),), "it", "vaddps"))

    def profile_baselines(self):
        return done({"eager": Breakdown("ok", "", "n=1", (Region("aten::cumsum", 1e-3, 1.0),))})

    def sweep(self, sweep):
        return done([setting_result(self.submit(Job(source, "search")).result()) for source in sweep.sources])

    def search_space(self, source):
        return SearchSpace.of({"N": 1}, {"N": [1, 2, 3]}, [{"N": n} for n in (1, 2, 3)])

    def close(self):
        pass


numbers = itertools.count()


def reply(speed=1.0, more=""):
    return f"An idea.\n```python\nimport torch\n{more}\nSPEED = {speed}\nModelNew = {next(numbers)}\n```"


def prompt_of(request):
    return request["messages"][0]["content"]
