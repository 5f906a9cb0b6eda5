"""Noticing a busy machine during short timings, on made-up counters and a made-up clock."""

import os
import random
from types import SimpleNamespace

import pytest
from kernelqd.evaluators.timing import load
from kernelqd.evaluators.timing.rounds import CHALLENGE_ROUNDS, time_for_search


class Machine:
    def __init__(self, stat):
        self.stat, self.now, self.slept, self.busy, self.stolen = stat, 0.0, 0.0, 0.0, 0.0
        self.others, self.theft = 0, 0.0
        self.go_on(0)

    def go_on(self, seconds, own=0):
        self.now += seconds
        self.busy += 100 * seconds * (own + self.others)
        self.stolen += 100 * seconds * own * self.theft
        core = f"cpu{min(os.sched_getaffinity(0))} {self.busy:.0f} 0 0 0 0 0 0 {self.stolen:.0f} 0 0"
        self.stat.write_text(f"{core}\nprocs_running {1 + self.others}\n")

    def sleep(self, seconds):
        self.slept += seconds
        self.go_on(seconds)

    def warned_timings(self, count):
        found = []
        for _ in range(count):
            monitor = load.LoadMonitor()
            self.go_on(0.05, own=2)
            found.append(any(map(load.is_warning, monitor.warnings(len(os.sched_getaffinity(0))))))
        return found


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path / "stat")
    monkeypatch.setattr(load, "STAT", machine.stat)
    clock = SimpleNamespace(monotonic=lambda: machine.now, sleep=machine.sleep, process_time=float)
    monkeypatch.setattr(load, "time", clock)
    return machine


def test_a_quiet_machine_costs_no_wait_and_a_busy_one_a_single_look(machine):
    assert (machine.warned_timings(20), machine.slept) == ([False] * 20, 0)
    machine.others = 1
    assert (machine.warned_timings(20), machine.slept) == ([True] * 20, pytest.approx(0.3))
    machine.others = 0
    machine.go_on(1)
    assert machine.warned_timings(1) == [False]
    assert not load.is_warning("torch.compile failed on this task.")


@pytest.mark.parametrize(("theft", "is_noticed"), [(0.5, True), (0.05, False)])
def test_time_that_a_host_takes_adds_up_over_short_timings(machine, theft, is_noticed):
    machine.theft = theft
    assert machine.warned_timings(40)[3:] == [is_noticed] * 37


@pytest.mark.parametrize(("noise", "best", "is_longer"), [(0.5, 2.0, True), (0.01, 2.0, False), (0.5, 50.0, False)])
def test_a_noisy_figure_that_may_be_the_best_gets_more_rounds(noise, best, is_longer):
    rng = random.Random(0)

    def run(rounds):
        return {"kernel": [1e-4 * rng.lognormvariate(0, noise) for _ in range(rounds)], "eager": [2e-4] * rounds}

    timer = SimpleNamespace(run=run, call_seconds={"kernel": 1e-4})
    (times,) = time_for_search([timer], [SimpleNamespace(seconds=0)], 0.0, best)
    assert (len(times["kernel"]) > CHALLENGE_ROUNDS) == is_longer
