"""Simulated devices and a simulated model, for measuring the driver alone. No kernel is built or run."""

import itertools
import json
import random
import re
import time
from array import array
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from unittest import mock

from kernelqd.conf import LlmConfig
from kernelqd.evaluators.protocol.results import (
    Built,
    Coverage,
    Evaluation,
    Job,
    Parcel,
    Profile,
    Ratio,
    Roofline,
    SearchSpace,
    Timing,
)

TASK, HARDWARE = "cross_entropy", "a simulated device"
SETTINGS = 1024  # Of each kernel file.
BINARY = bytes(30_000)  # As large as a synthesised kernel's.


def evaluation_of(source: str) -> Evaluation:
    """One in ten is wrong. A file's text gives its cell and its speed, and its setting changes that a little."""
    text, setting = random.Random(re.sub(r"PARAMS = .*", "", source)), random.Random(source)
    if setting.random() < 0.1:
        return Evaluation("wrong", "An element differs.", hardware=HARDWARE)
    speed = text.lognormvariate(0.3, 0.25) * setting.lognormvariate(0, 0.05)
    ratios = dict.fromkeys(("eager", "compile"), Ratio(speed, 0.98 * speed, 1.02 * speed))
    seconds = {"kernel": 1e-3 / speed, "eager": 1e-3, "compile": 1e-3}
    timing = Timing("rows=512", seconds, ratios, 7, "warm", 0.2 * speed, "memory bandwidth")
    cell = text.randrange(1, 4), text.randrange(1, 4), text.randrange(4)
    facts = Profile(("rows",), (), 0.97), Coverage(30, 8, (), 1e-6)
    return Evaluation("ok", "", cell, (timing,), *facts, hardware=HARDWARE, program=f"{setting.getrandbits(128):x}")


def space_of(source: str) -> SearchSpace:
    params = json.loads(found[1]) if (found := re.search(r"PARAMS = (.*)", source)) else {}
    values = range(1, 1 + round(SETTINGS ** (1 / max(1, len(params)))))
    places = array("I", itertools.chain(*itertools.product(range(len(values)), repeat=len(params))))
    return SearchSpace(params, {name: list(values) for name in params}, places)


class Devices:
    """A cluster that answers at once. `own_seconds` is what that has cost."""

    hardware, capacity, own_seconds = HARDWARE, 2, 0.0

    def __init__(self, *_: object) -> None:
        from kernelqd.evaluators.protocol.target import Target

        self.target = Target()

    def submit(self, job: Job) -> Future[Evaluation]:
        future = Future[Evaluation]()
        future.set_result(self._timed(evaluation_of, job.source))
        return future

    def search_space(self, source: str) -> SearchSpace:
        return self._timed(space_of, source)

    def describe_hardware(self) -> str:
        return HARDWARE

    def rooflines(self) -> list[Roofline]:
        return [Roofline("rows=512", "reduction", 1 << 21, 0, 2e-4, "cache")]

    def close(self) -> None:
        pass

    def _timed(self, work: Callable[[str], object], source: str) -> object:
        began = time.thread_time()
        result = work(source)
        Devices.own_seconds += time.thread_time() - began
        return result


class Station:
    """An actor that sleeps for as long as a build or a timing would take, give or take a half."""

    def __init__(self) -> None:
        self._timings: list[tuple[float, float]] = []

    def open(self, seconds: float) -> None:
        self._seconds = seconds

    def build(self, job: Job) -> tuple[Built, SearchSpace | None]:
        time.sleep(self._seconds * random.uniform(0.5, 1.5))
        built = Built(str(random.random()), [[job.source, []]], None, Parcel("", [(BINARY, b"{}")], {}))
        return built, space_of(job.source) if job.is_new_text else None

    def judge(self, job: Job, built: Built) -> Evaluation:
        began = time.time()
        time.sleep(self._seconds * random.uniform(0.5, 1.5))
        self._timings.append((began, time.time()))
        return evaluation_of(job.source)

    def search_space(self, source: str) -> SearchSpace:
        return space_of(source)

    def timings(self) -> list[tuple[float, float]]:
        return self._timings


def simulated_model(seconds: float) -> object:
    """While this context lasts, every LLM is one that plans, diagnoses, advises and rewrites a synthesised file."""
    from kernelqd.archive import Call
    from kernelqd.mutators.llm.models import Model
    from kernelqd.mutators.synthesis import Structures
    from kernelqd.tasks import read_task
    from kernelqd.tasks.task import Task

    file = Structures(Task(read_task(TASK))).seeds()[0].source

    class Simulated(Model):
        def _attempt(self, call: Call) -> Call:
            time.sleep(seconds * random.uniform(0.5, 1.5))
            idea = {"op": "insert", "title": "An idea", "intent": "Do less.", "difficulty": 2, "predicted": 2}
            replies = {
                "plan": json.dumps([idea | {"priority": 0.5}] * min(4, 12 - len(call.about.get("open", ())))),
                "judge": "BOTTLENECK: memory\nSUGGESTION: read less",
                "evolve": f"<pitfalls>Mind the tail of {call.id}.</pitfalls>",
                "mutate": f"An idea.\n```python\n{file}\nIDEA = {call.id}\n```",
            }
            return replace(call, reply=replies[call.purpose], prompt_tokens=6000, reply_tokens=2000, usd=0.05)

    def connect(config: LlmConfig) -> dict[str, Model]:
        return {"simulated": Simulated("simulated", config, None, [3, 15])}

    return mock.patch("kernelqd.search.run.connect", connect)
