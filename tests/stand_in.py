"""A cluster on which a kernel's speed is its SPEED, and replies that hold such kernels."""

import itertools
import re
from concurrent.futures import Future

from helpers import task_text
from kernelqd.evaluators import Evaluation, Ratio, Roofline, SearchSpace, Timing
from kernelqd.evaluators.protocol.results import Coverage, Profile

UNLOWERED = task_text("x.cumsum(1, dtype=torch.float64).float()") + "INSTRUCTIONS = 'Keep it short.'\n"
KEY = "sk-made-up-0123456789"


def measured(speed, cell=(0, 0, 0)):
    timing = Timing(
        "n=1", {"kernel": 1e-3 / speed, "eager": 1e-3}, {"eager": Ratio(speed, speed, speed)}, 5, "warm", 0.1, "x"
    )
    return Evaluation("ok", "", cell, (timing,), Profile(("f",), (), 1.0), Coverage(1, 1, (), 1e-6), hardware="none")


class StandIn:
    hardware, capacity = "none", 2

    def __init__(self, spec, config, note):
        from kernelqd.evaluators.backends import choose_targets

        self.target = choose_targets(config.backend, config.arch, config.cluster.gpus)[0]

    def submit(self, job):
        facts = {"SPEED": 1.0, "CELL": (0, 0, 0), "ERROR": None}
        exec("\n".join(re.findall(r"^(?:PARAMS|SPEED|CELL|ERROR) = .*", job.source, re.MULTILINE)), facts)
        future = Future()
        future.set_result(
            Evaluation("wrong", facts["ERROR"]) if facts["ERROR"] else measured(facts["SPEED"], facts["CELL"])
        )
        return future

    def search_space(self, source):
        return SearchSpace.of({"N": 1}, {"N": [1, 2, 3]}, [{"N": n} for n in (1, 2, 3)])

    def describe_hardware(self):
        return "a stand-in"

    def rooflines(self):
        return [Roofline("n=1", "other", 4096, 0, 1e-4, "cache")]

    def close(self):
        pass


numbers = itertools.count()


def reply(speed=1.0, more=""):
    return f"An idea.\n```python\nimport torch\n{more}\nSPEED = {speed}\nModelNew = {next(numbers)}\n```"


def prompt_of(request):
    return request["messages"][0]["content"]
