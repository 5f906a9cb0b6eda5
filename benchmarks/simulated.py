"""Simulated devices and a simulated model, for measuring the driver alone. No kernel is built or run."""

import itertools
import json
import random
import re
import time
from array import array
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, TypeVar
from unittest import mock

from kernelqd.conf import LlmConfig
from kernelqd.evaluators import Evaluation, Job, Ratio, Roofline, SearchSpace, SettingResult, Sweep, Timing
from kernelqd.evaluators.cluster import requests
from kernelqd.evaluators.cluster.interface import DeviceInfo, FindDuplicate, no_duplicates
from kernelqd.evaluators.protocol.jobs import Binary, Built
from kernelqd.evaluators.protocol.results import Coverage, Profile
from kernelqd.evaluators.protocol.target import Target

T = TypeVar("T")

TASK, HARDWARE = "cross_entropy", "a simulated device"
SETTINGS = 8192  # Of each kernel file: enough for a thousand sweeps.
BINARY = bytes(30_000)  # As large as a synthesised kernel's.


def evaluation_of(source: str, may_be_wrong: bool = True) -> Evaluation:
    """One in ten is wrong. A file's text gives its cell and its speed, and its setting changes that a little."""
    text, setting = random.Random(re.sub(r"PARAMS = .*", "", source)), random.Random(source)
    if setting.random() < 0.1 and may_be_wrong:
        return Evaluation("wrong", "An element differs.", hardware=HARDWARE)
    speed = text.lognormvariate(0.3, 0.25) * setting.lognormvariate(0, 0.05)
    ratios = dict.fromkeys(("eager", "compile"), Ratio(speed, 0.98 * speed, 1.02 * speed))
    seconds = {"kernel": 1e-3 / speed, "eager": 1e-3, "compile": 1e-3}
    timing = Timing("rows=512", seconds, ratios, 7, "warm", 0.2 * speed, "memory bandwidth")
    cell = text.randrange(1, 4), text.randrange(1, 4), text.randrange(4)
    facts = Profile(("rows",), (), 0.97), Coverage(30, 8, (), 1e-6)
    return Evaluation("ok", "", cell, (timing,), *facts, hardware=HARDWARE, program=f"{setting.getrandbits(128):x}")


def answer_to(job: Job) -> Evaluation:
    """The seeds, which find the grid empty, are right. Otherwise a search could have nothing to start from."""
    return evaluation_of(job.source, may_be_wrong=bool(job.thresholds))


def space_of(source: str) -> SearchSpace:
    params = json.loads(found[1]) if (found := re.search(r"PARAMS = (.*)", source)) else {}
    values = range(1, 1 + round(SETTINGS ** (1 / max(1, len(params)))))
    places = array("I", itertools.chain(*itertools.product(range(len(values)), repeat=len(params))))
    return SearchSpace(params, {name: list(values) for name in params}, places)


def sweep_of(sweep: Sweep) -> list[SettingResult]:
    return [
        SettingResult(result.status, result.reason, {timing.workload: result.fitness for timing in result.timings})
        for result in map(evaluation_of, sweep.sources)
    ]


class Devices:
    """A cluster that answers at once. `own_seconds` is what that has cost."""

    capacity, own_seconds = 2, 0.0

    def __init__(self, *_: object) -> None:
        roofline = Roofline("rows=512", "reduction", 1 << 21, 0, 2e-4, "cache")
        self.device = DeviceInfo(Target(), HARDWARE, HARDWARE, [roofline])

    def submit(self, job: Job, find_duplicate: FindDuplicate = no_duplicates) -> Future[Evaluation]:
        return self._answer(lambda: answer_to(job))

    def sweep(self, sweep: Sweep) -> Future[list[SettingResult]]:
        return self._answer(lambda: sweep_of(sweep))

    def search_space(self, source: str) -> SearchSpace:
        return self._answer(lambda: space_of(source)).result()

    def close(self) -> None:
        pass

    def _answer(self, work: Callable[[], T]) -> Future[T]:
        future, began = Future[T](), time.thread_time()
        future.set_result(work())
        Devices.own_seconds += time.thread_time() - began
        return future


@dataclass(frozen=True)
class SetSeconds(requests.Request[None]):
    seconds: float


@dataclass(frozen=True)
class GetTimings(requests.Request[list[tuple[float, float]]]):
    """When each timing began and ended."""


class SleepingService:
    """It sleeps for as long as a build or a timing would take, give or take a half. It takes no sweeps."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._timings: list[tuple[float, float]] = []

    def handle(self, request: requests.Request[Any]) -> Any:
        match request:
            case SetSeconds(seconds):
                self._seconds = seconds
            case GetTimings():
                return self._timings
            case requests.Build(source, _, with_search_space):
                self._sleep()
                built = Built(str(random.random()), binaries=[Binary([source, []], BINARY, b"{}")])
                return requests.BuildResult(built, space_of(source) if with_search_space else None)
            case requests.Measure(job):
                began = time.time()
                self._sleep()
                self._timings.append((began, time.time()))
                return answer_to(job)
            case requests.GetSearchSpace(source):
                return space_of(source)
            case _:
                raise TypeError(f"this service takes no {type(request).__name__}")
        return None

    def _sleep(self) -> None:
        time.sleep(self._seconds * random.uniform(0.5, 1.5))


def simulated_model(seconds: float) -> AbstractContextManager[object]:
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
