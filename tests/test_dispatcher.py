"""Who builds and times what, and what a lost worker costs, with workers that are plain objects."""

import ast
import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernelqd.conf import ClusterConfig, RunError, UsageError
from kernelqd.evaluators.cluster import requests as r
from kernelqd.evaluators.cluster.dispatcher import Dispatcher, ServiceDied, Slot
from kernelqd.evaluators.cluster.interface import DeviceInfo, no_duplicates
from kernelqd.evaluators.cluster.nodes import Node, NodeInfo, Resources, own_version, require_alike
from kernelqd.evaluators.cluster.service import Service
from kernelqd.evaluators.protocol.jobs import Built, Job, SearchSpace, SettingResult, Sweep
from kernelqd.evaluators.protocol.results import Evaluation
from kernelqd.evaluators.protocol.target import Target


def answer_to(request):
    """What the request is about, and a service's answer."""
    match request:
        case r.Build("broken"):
            return "broken", r.BuildResult(Evaluation("compile_error", hardware="a builder"))
        case r.Build(source):
            return source, r.BuildResult(Built(source))
        case r.Measure(job):
            return job.source, Evaluation("ok", job.source)
        case r.RunSweep(sweep):
            return "+".join(sweep.sources), [SettingResult("ok", source) for source in sweep.sources]
    return getattr(request, "source", None), None


class Fleet:
    """`dies(name, method, source)` says whether a call kills its worker. Each that is lost is replaced."""

    def __init__(self, dies=lambda *_: False, replaced=True):
        device = DeviceInfo(Target(), "here")
        self._dies, self._kinds, self._threads = dies, {}, ThreadPoolExecutor(16)
        self.dispatcher = Dispatcher(
            device, lambda slot, _: replaced and self._threads.submit(self.add, *self._kinds[slot])
        )
        self.log, self.overlaps, self._lock = [], set(), threading.Lock()

    def add(self, name, builds, measurements, is_exclusive=False):
        doing = []

        def work(request):
            method, (source, answer) = type(request).__name__, answer_to(request)
            with self._lock:
                self.overlaps |= {(name, *sorted([method, other])) for other in doing}
                doing.append(method)
                self.log.append((name, method, source))
                is_fatal = self._dies(name, method, source)
            time.sleep(0.001)
            doing.remove(method)
            if is_fatal:
                raise is_fatal if isinstance(is_fatal, Exception) else ServiceDied("gone")
            return answer

        slot = Slot(name, lambda request: self._threads.submit(work, request), builds, measurements, is_exclusive)
        self._kinds[slot] = name, builds, measurements, is_exclusive
        self.dispatcher.add(slot)

    def evaluate(self, *sources, find_duplicate=no_duplicates):
        futures = [self.dispatcher.submit(Job(source, "search"), find_duplicate) for source in sources]
        return [future.result(20) for future in futures]

    def close(self):
        self.dispatcher.close()


def test_builders_build_devices_time_and_twins_are_not_timed():
    with contextlib.closing(Fleet()) as fleet:
        for kind in [("gpu0", 0, 1), ("gpu1", 0, 1), ("cores", 4, 0)]:
            fleet.add(*kind)
        broken, twin, *rest = fleet.evaluate("broken", "twin", *"abcdefgh", find_duplicate={"twin": 7}.get)
        assert fleet.dispatcher.capacity == 6
    assert (broken.status, broken.hardware, twin.twin) == ("compile_error", "here", 7)
    assert [each.reason for each in rest] == list("abcdefgh")
    assert {each[:2] for each in fleet.log} == {("cores", "Build"), ("gpu0", "Measure"), ("gpu1", "Measure")}
    assert fleet.overlaps <= {("cores", "Build", "Build")}


def test_a_node_that_times_on_its_cores_does_nothing_else_meanwhile():
    with contextlib.closing(Fleet()) as fleet:
        fleet.add("node", 3, 1, True)
        assert len(fleet.evaluate(*map(str, range(20)))) == 20
    assert fleet.overlaps == {("node", "Build", "Build")}


@pytest.mark.parametrize("fatal", ["Build", "Measure", "GetSearchSpace"])
def test_a_kernel_that_keeps_killing_workers_is_given_up_on_and_its_neighbours_are_not(fatal):
    with contextlib.closing(Fleet(lambda _, method, source: (method, source) == (fatal, "killer"))) as fleet:
        fleet.add("node", 3, 1, True)
        if fatal == "GetSearchSpace":
            assert fleet.dispatcher.search_space("killer") == SearchSpace()
        else:
            before, killer, after = fleet.evaluate("a", "killer", "b")
            assert (before.status, killer.status, after.status) == ("ok", "runtime_error", "ok")
            assert "given up on" in killer.reason
    assert fleet.log.count(("node", fatal, "killer")) == 3


def test_a_sweep_is_built_anywhere_and_timed_on_one_device():
    with contextlib.closing(Fleet(lambda _, method, source: source == "killer+a")) as fleet:
        for kind in [("gpu0", 0, 1), ("gpu1", 0, 1), ("cores", 4, 0)]:
            fleet.add(*kind)
        sweeps = ("a", "broken", "b"), ("broken",), ("killer", "a")
        mixed, broken, fatal = (fleet.dispatcher.sweep(Sweep(sources)).result(20) for sources in sweeps)
    assert mixed == [SettingResult("ok", "a"), SettingResult("compile_error"), SettingResult("ok", "b")]
    assert broken == [SettingResult("compile_error")]
    assert ["given up on" in result.reason for result in fatal] == [True, True]
    assert [source for _, method, source in fleet.log if method == "RunSweep"] == ["a+b", *["killer+a"] * 3]


def test_a_living_workers_errors_stop_the_run_and_condemn_no_kernel():
    with contextlib.closing(Fleet(lambda _, method, source: method == "Build" and RunError("disk full"))) as fleet:
        fleet.add("node", 1, 1, True)
        with pytest.raises(RunError, match="disk full"):
            fleet.evaluate("a")


def test_broken_machines_never_condemn_a_kernel():
    with contextlib.closing(Fleet(lambda name, *_: name == "broken", replaced=False)) as fleet:
        for _ in range(6):
            fleet.add("broken", 1, 1)
        future = fleet.dispatcher.submit(Job("a", "confirm"))
        while len(fleet.log) < 6:
            time.sleep(0.01)
        fleet.add("sound", 1, 1)
        assert future.result(5).status == "ok"
        fleet.dispatcher.fail(RunError("no device"))
        with pytest.raises(RunError, match="no device"):
            fleet.evaluate("b")


@settings(max_examples=15)
@given(st.integers(), st.lists(st.sampled_from([(0, 1), (3, 0), (2, 1, True), (2, 2)]), max_size=4))
def test_whichever_workers_are_lost_every_job_gets_its_own_answer(seed, kinds):
    rng, victims = random.Random(seed), set()

    def dies(name, method, source):
        return rng.random() < 0.25 and source not in victims and not victims.add(source)

    with contextlib.closing(Fleet(dies)) as fleet:
        for number, kind in enumerate([(0, 1), *kinds]):
            fleet.add(str(number), *kind)
        sources = list(map(str, range(25)))
        found = fleet.evaluate(*sources)
    assert [(each.status, each.reason) for each in found] == [("ok", source) for source in sources]


def node(name, hardware="H100", cpus=16, gpus=4, **versions):
    return Node(name, name, cpus, gpus, NodeInfo(hardware, {"kernelqd": own_version(), "PyTorch": "2.13"} | versions))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (node("b", "A100"), "unlike hardware cannot be compared: H100 on a; A100 on b. Choose with cluster.hardware"),
        (node("b", PyTorch="2.11"), "node b cannot be used. Its PyTorch is 2.11, and the run's is 2.13"),
        (node("b", kernelqd="0.0"), "Its kernelqd is 0.0"),
        (Node("b", "b", 1, 1, NodeInfo(fault="There is no compiler.")), "node b cannot be used. There is no compiler"),
    ],
)
def test_unlike_nodes_are_named(other, message):
    with pytest.raises(UsageError, match=message):
        require_alike([node("a"), other], [], True)


def test_nodes_are_followed_as_they_come_and_go(monkeypatch):
    from concurrent.futures import Future

    from kernelqd.evaluators.cluster import resources

    def answer(key, *_):
        (future := Future()).set_result(living[key].info)
        return future

    def counted(**options):
        made = resources.ClusterResources("triton", "gpu", ClusterConfig("ray", **options), notes.append)
        made.update()
        made.require_wanted_hardware()
        return made

    living, notes = {"a": node("a"), "b": node("b", "A100"), "c": node("c", "", 32, 0)}, []
    monkeypatch.setattr(
        resources, "living_nodes", lambda: {key: Resources(key, n.cpus, n.gpus) for key, n in living.items()}
    )
    monkeypatch.setattr(resources, "run_on", answer)
    with pytest.raises(
        UsageError, match=r"No device fits cluster.hardware=B200. The cluster has: H100 on a; A100 on b"
    ):
        counted(hardware="B200")
    few, found = counted(hardware="h100", devices=2), counted(hardware="h100")
    assert (few.choose_hardware(), found.choose_hardware(), few.evaluators().count) == (True, True, 2)
    assert found.evaluators() == resources.Demand(frozenset("a"), 4, 0, 1, 0, 1)
    assert found.builders() == resources.Demand(frozenset("abc"), 4, 8, 0, 8, 0)
    assert found.least_threads("a") == 4
    living |= {"d": node("d"), "e": node("e"), "f": node("f", PyTorch="2.11"), "g": node("g", "H100 PCIe")}
    del living["a"]
    found.update()
    assert (found.evaluators().nodes, found.evaluators().count) == (frozenset("de"), 8)
    assert sorted(each[:10] for each in notes) == ["The node f", "The node g"]


def test_builds_on_several_threads_can_parse_while_garbage_is_collected():
    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            time.sleep(0.001)  # Another thread runs, in the middle of a parse.

    def parse(depth):
        Cycle()
        return parse(depth - 1) if depth else len(ast.parse("x = [1, 2]\n" * 500).body)

    Service()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(parse, [0, 3, 7, 11] * 10)) == {500}
