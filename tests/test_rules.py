"""The planner with no LLM, the surrogate and the memory, on made-up speeds for real synthesised files."""

import math
import multiprocessing
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
from helpers import spec
from kernelqd.archive import Proposal, Store
from kernelqd.archive.memory import Lesson, Memory, Situation
from kernelqd.conf import BudgetConfig, Config, MemoryConfig
from kernelqd.evaluators import Evaluation, Roofline, SearchSpace
from kernelqd.evaluators.cluster.interface import DeviceInfo
from kernelqd.evaluators.protocol.target import Target
from kernelqd.mutators.params import read_params
from kernelqd.mutators.surrogate import Surrogate, traits_of
from kernelqd.mutators.synthesis import Structures
from kernelqd.mutators.tuner import Tuner
from kernelqd.search.budget import Budget
from kernelqd.search.components import Components
from kernelqd.search.loop import Loop
from kernelqd.tasks.task import Task
from stand_in import StandIn, done, measured

TASK = spec("x.softmax(1)", sizes="rows = 64\ncols = 512")


@pytest.fixture(scope="module")
def structures():
    return Structures(Task(TASK))


class Landscape(StandIn):
    """Each word in a kernel's text multiplies its speed. It is the search's listener too."""

    capacity = 1

    def __init__(self, limit, factors):
        self._factors, self.tried = factors, []
        self.device = DeviceInfo(Target(), "none", "", [Roofline("", "reduction", 1, 0, 1, limit)])

    def submit(self, job, find_duplicate=None):
        speed = math.prod(factor for word, factor in self._factors.items() if word in job.source)
        cell = (1 + ("prefetch" in job.source), 3, ("omp" in job.source) + ("dynamic" in job.source))
        (future := Future()).set_result(measured(2 * speed, cell) if "simd.h" in job.source else measured(1))
        return future

    def search_space(self, source):
        params = read_params(source)
        return SearchSpace.of(params, {"UNROLL": [1, 2, 4]}, [params | {"UNROLL": n} for n in (1, 2, 4)])

    def evaluated(self, candidate, *_):
        self.tried.append(candidate)


def searched(folder, structures, landscape, evaluations, memory=None):
    config = Config(budget=BudgetConfig(evaluations), memory=MemoryConfig(bool(memory), memory))
    config = replace(config, search=replace(config.search, plan_share=1))
    with Store.create(folder, config, TASK) as store:
        store.set(hardware="none")
        parts = Components(store, config, landscape, budget := Budget(config.budget, store), structures, print)
        Loop(store, parts, budget, landscape).search()
        parts.remember()
    return landscape.tried


@pytest.mark.parametrize(("limit", "move"), [("overhead", "one thread"), ("memory", "stream")])
def test_the_roofline_chooses_the_first_move(tmp_path, structures, limit, move):
    assert move in searched(tmp_path, structures, Landscape(limit, {}), 3)[2].summary


def test_outcomes_overrule_the_roofline_and_memory_carries_them_to_the_next_run(tmp_path, structures, cli):
    def evaluations_to_stream(name):
        landscape = Landscape("cache", {"stream(": 1.5, "dynamic": 0.8, "SIMD_LANES 1": 0.1})
        tried = searched(tmp_path / name, structures, landscape, 24, str(tmp_path / "memory"))
        with Store.open(tmp_path / name) as store:  # Predictions and forecasts lie between these; the grid has none.
            assert {round(each.fitness, 2) for each in store.elites()} <= {3, 2.4, 2, 1.6, 1, 0.3, 0.24, 0.2, 0.16}
        return next(each.id for each in tried if each.fitness == 3)

    assert evaluations_to_stream("first") > evaluations_to_stream("second") == 3
    plan = cli("inspect", tmp_path / "first", "plan", "--json").json
    dynamic = [each for each in plan if each["title"].startswith("Let threads take")]
    assert dynamic[0]["measured"] == pytest.approx(1.6)
    assert dynamic[-1]["predicted"] / 3 < dynamic[0]["predicted"] / 2 - 0.05
    assert "└─ " in cli("inspect", tmp_path / "first", "plan").out


def bowl(params):
    return 4 * math.exp(-0.04 * (math.log2(params["A"]) - 7) ** 2 - 0.04 * (math.log2(params["B"]) - 2) ** 2)


def tuned(folder, seed, with_surrogate):
    values = [2**n for n in range(10)]
    allowed = [{"A": a, "B": b} for a in values for b in values]
    with Store.create(folder, Config(), TASK) as store:
        surrogate, rng = Surrogate(store), np.random.default_rng(seed)
        space = SearchSpace.of({}, {"A": values, "B": values}, allowed)
        tuner = Tuner(store, lambda _: space, surrogate if with_surrogate else None)
        proposal, tried = Proposal('PARAMS = {"A": 16, "B": 16}', "start"), []
        for _ in range(9):
            speed = bowl(read_params(proposal.source))
            tried.append(replace(store.add_candidate(proposal), evaluation=measured(speed)))
            surrogate.tell(tried[-1])
            proposal = tuner.vary(max(tried, key=lambda each: each.fitness), rng)
    return max(each.fitness for each in tried)


def test_the_tuner_climbs_faster_with_the_surrogate(tmp_path):
    found = {on: [tuned(tmp_path / f"{on}{seed}", seed, on) for seed in range(6)] for on in (False, True)}
    assert np.mean(found[True]) > np.mean(found[False])


def test_the_surrogate_defers_where_it_is_unsure(tmp_path):
    with Store.create(tmp_path, Config(), TASK) as store:
        surrogate, rng = Surrogate(store), np.random.default_rng(0)
        known = [traits_of({"schedule": {"threads": name}}, "", {"N": 2}) for name in ("serial", "static")]
        assert (surrogate.forecast(known), surrogate.rank(known, rng)) == (None, [0, 1])
        for n in range(1, 5):
            for name, speed in (("serial", 1), ("static", 2)):
                proposal = Proposal(f'PARAMS = {{"N": {n}}}', "tuner", genes={"schedule": {"threads": name}})
                surrogate.tell(replace(store.add_candidate(proposal), evaluation=measured(speed)))
        forecasts = surrogate.forecast([*known, traits_of({}, "an LLM's new file", {})])
    assert [each.rules_out(2) for each in forecasts] == [True, False, False]
    assert surrogate.rank(known, rng) == [1, 0]


def lesson(run, number, **changes):
    return replace(Lesson(run, number, "t", "product", "memory", "a CPU", "cpp", "a -> b", "T", "", 1.5), **changes)


def remember(file, run):
    for number in range(20):
        Memory(file).add([lesson(run, number)])


def test_several_runs_share_one_memory(tmp_path):
    with multiprocessing.get_context("fork").Pool(4) as pool:
        pool.starmap(remember, [(str(tmp_path / "new" / "memory"), f"run {n}") for n in range(4)])
    assert len(Memory(str(tmp_path / "new" / "memory")).lessons()) == 80


def test_like_situations_weigh_most_and_other_back_ends_nothing(tmp_path):
    memory = Memory(str(tmp_path / "memory"))
    changes = [{"bottleneck": "cache"}, {"backend": "cuda"}, {}, {"hardware": "'; DROP TABLE lessons"}]
    memory.add(lesson("run", number, **each) for number, each in enumerate(changes))
    recalled = memory.recall(Situation("product", "memory", "a CPU", "cpp"))
    assert [(each.strategy, weight) for each, weight in recalled] == [(2, 1), (3, 0.5), (0, 0.1)]


def test_a_wrong_first_seed_does_not_end_the_search(tmp_path, structures):
    class FirstIsWrong(Landscape):
        def submit(self, job, find_duplicate=None):
            return done(Evaluation("wrong")) if job.source == first else super().submit(job)

    first = structures.seeds()[0].source
    tried = searched(tmp_path, structures, FirstIsWrong("cache", {}), 6)
    assert (len(tried), max(candidate.fitness for candidate in tried)) == (6, pytest.approx(2))
