"""Sweeps: many settings in one process, of which only the best become candidates."""

from dataclasses import replace

import pytest
from helpers import kernel, spec
from kernelqd.archive import Store
from kernelqd.conf import EvalConfig
from kernelqd.evaluators import SearchSpace, SettingResult, Sweep
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.host.testbed import Testbed as _Testbed
from kernelqd.mutators.params import read_params, tunable
from kernelqd.mutators.tuner import SweepProposal
from kernelqd.search.finalists import finalists
from stand_in import UNLOWERED, StandIn, done, evaluation_of, measured, setting_result

TUNABLE = 'import torch\nPARAMS = {"N": 1}\nSPEED = 40 - abs(PARAMS["N"] - 13)\nModelNew = None\n'


@pytest.mark.slow
def test_one_process_takes_setting_after_setting_and_is_replaced_after_a_crash(monkeypatch):
    started, start = [], _Testbed.start_candidate
    monkeypatch.setattr(_Testbed, "start_candidate", lambda *given: started.append(1) or start(*given))
    bodies = ["x + x", "x * 2", "2 * x", "__import__('ctypes').string_at(0)", "x * 3", "x - -x"]
    with Evaluator(spec("x * 2"), EvalConfig(["eager"])) as evaluator:

        def sweep(bodies):
            sources, started[:] = tuple(map(kernel, bodies)), []
            return evaluator.sweep(Sweep(sources), list(map(evaluator.builder.build, sources)))

        assert [result.fitness > 0 for result in sweep(bodies[:3])] == [True] * 3
        assert len(started) == 1
        assert [result.status for result in sweep(bodies[2:])] == ["ok", "runtime_error", "wrong", "ok"]


def test_each_workloads_best_setting_is_a_finalist():
    settings = tuple({"N": n} for n in (2, 3, 4, 5))
    sweep = SweepProposal(TUNABLE, "tuner", (1,), file=tunable(TUNABLE), settings=settings)
    speedups = [{"a": 2, "b": 2}, {"a": 3, "b": 1}, {"a": 1, "b": 2.01}]
    results = [*(SettingResult("ok", speedups=found) for found in speedups), SettingResult("wrong")]

    def chosen(results, leaders):
        return [read_params(proposal.source)["N"] for proposal in finalists(sweep, results, leaders)]

    assert chosen(results, {}) == [2, 3]
    assert chosen(results, {"a": 4}) == [2]
    assert chosen([SettingResult("wrong")] * 4, {}) == [2]


class Swept(StandIn):
    """Its sweeps overrate every setting tenfold."""

    def search_space(self, source):
        choices = list(range(1, 41)) if "SPEED" in source else []
        return SearchSpace.of({"N": 1}, {"N": choices}, [{"N": n} for n in choices])

    def sweep(self, sweep):
        results = [setting_result(evaluation_of(source)) for source in sweep.sources]
        return done([replace(result, speedups={"n=1": 10 * result.fitness}) for result in results])


@pytest.mark.slow
def test_sweeps_cost_one_evaluation_are_never_quoted_and_are_not_repeated_after_a_resume(cli, write, monkeypatch):
    monkeypatch.setattr("kernelqd.search.run.open_cluster", Swept)
    run = (task := write("task.py", UNLOWERED)).with_name("run")
    options = [
        f"task={task}",
        f"start_from=[{write('start.py', TUNABLE)}]",
        f"run_dir={run}",
        "search.settings_per_sweep=8",
    ]
    assert cli("search", *options, "budget.evaluations=4").status == 0
    summary = cli("inspect", run, "--json").json
    assert (summary["evaluations"], summary["swept"]) == (4, 16)
    assert cli("resume", run, "budget.evaluations=50").status == 0
    summary = cli("inspect", run, "--json").json
    assert (summary["swept"], summary["best"]["speedup"]["eager"]) == (39, pytest.approx(40))
    assert summary["evaluations"] == len(cli("inspect", run, "candidates", "--json").json) == 7
    with Store.open(run) as store:
        swept = store.settings.of_family(tunable(TUNABLE).family)
    assert sorted(setting.params["N"] for setting in swept) == list(range(2, 41))


class TwoWorkloads(Swept):
    """A kernel is fastest on the workload that has N rows."""

    def submit(self, job, find_duplicate=None):
        n = read_params(job.source).get("N")
        speeds = {f"rows={rows}, cols=70": 2 + 4 / (1 + abs(n - rows)) if n else 1 for rows in (3, 30)}
        timings = tuple(replace(measured(speed).timings[0], workload=label) for label, speed in speeds.items())
        return done(replace(measured(1, (1, 1, 1) if n else (0, 0, 0)), timings=timings))

    sweep = StandIn.sweep


def test_each_workload_keeps_its_own_setting_through_to_the_export(cli, write, tmp_path, monkeypatch):
    for module in ("search.run", "export.selection"):
        monkeypatch.setattr(f"kernelqd.{module}.open_cluster", TwoWorkloads)
    task, run = write("task.py", UNLOWERED + "WORKLOADS = [{'rows': 3}, {'rows': 30}]"), tmp_path / "run"
    start = write("start.py", TUNABLE)
    assert cli("search", f"task={task}", f"start_from=[{start}]", f"run_dir={run}").status == 0
    chosen = cli("export", run, "--to", tmp_path / "out", "--name", "fast", "--json").json["workloads"]
    with Store.open(run) as store:
        assert [read_params(store.source(number))["N"] for number in chosen.values()] == [3, 30]
