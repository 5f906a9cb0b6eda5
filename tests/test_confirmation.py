"""Choosing the winner, the figures that are kept, and the reference as a candidate."""

import re
from dataclasses import replace

import pytest
from fake_llm import FakeLlm
from helpers import task_text
from kernelqd.archive import Store
from kernelqd.evaluators import Evaluation, Ratio
from kernelqd.evaluators.timing import load
from stand_in import UNLOWERED, StandIn, done, evaluation_of, measured, prompt_of, reply
from test_planner import QUIET, fenced, insert, is_planning


@pytest.mark.parametrize(
    ("figures", "winner", "speedup"),
    [
        ([(10.98, 3.11), (5.92, 5.8), (3.63, 3.6)], 2, 5.8),
        ([(10.98, 3.11), (5.92, 2.0), (2.2, 2.2)], 1, 3.11),
        ([(10.98, 6.5), (5.92, 5.8), (3.63, 3.6)], 1, 6.5),
    ],
)
def test_when_a_confirmation_falls_the_candidates_are_ranked_again(cli, write, monkeypatch, figures, winner, speedup):
    """Each kernel has a figure in the search, and a true one."""
    sources = [f"ModelNew = {number}\n" for number in range(len(figures))]

    class Lucky(StandIn):
        def submit(self, job, find_duplicate=None):
            number = sources.index(job.source)
            return done(measured(figures[number][job.purpose == "confirm"], (number, 0, 0)))

    monkeypatch.setattr("kernelqd.search.run.open_cluster", Lucky)
    files = ",".join(str(write(f"{number}.py", source)) for number, source in enumerate(sources))
    run = (task := write("task.py", UNLOWERED)).with_name("run")
    assert cli("search", f"task={task}", f"start_from=[{files}]", f"run_dir={run}", "budget.evaluations=3").status == 0
    best = cli("inspect", run, "--json").json["best"]
    assert (best["id"], best["speedup"]["eager"], best["confirmed"]) == (winner, pytest.approx(speedup), True)


@pytest.mark.slow
def test_a_lucky_figure_is_neither_kept_nor_quoted_once_it_has_fallen(search, cli, monkeypatch):
    busy = f"Other programs{load._EFFECT}"

    class Lucky(StandIn):
        def submit(self, job, find_duplicate=None):
            evaluation = evaluation_of(job.source)
            if evaluation.fitness == 10.98 and job.purpose == "confirm":
                return done(measured(3.11))
            if (speed := evaluation.fitness) in (10.98, 2.5):
                timing = replace(evaluation.timings[0], speedup={"eager": Ratio(speed, speed - 1, speed + 1)})
                return done(replace(evaluation, timings=(timing,), notes=(busy,)))
            return done(evaluation)

    def answer(request):
        if not is_planning(prompt := prompt_of(request)):
            return reply({"tile": 10.98, "pack": 2.5}.get("".join(re.findall(r"This step\. (\w+)", prompt)), 2))
        if "# The plan" not in prompt:
            return fenced(insert("tile", 9), insert("pack", 2))
        if "measured 10.98x" in prompt and "Strategy 3" not in prompt:
            lesson = {"op": "update", "id": 1, "lesson": "Tiles are worth eleven."}
            return fenced(lesson, insert("unroll", 12, 1, intent="Build on the 10.98x (11x) of 11x11 tiles."))
        return fenced()

    monkeypatch.setattr("kernelqd.search.run.open_cluster", Lucky)
    with FakeLlm(answer) as server:
        options = *QUIET, "search.plan_share=1", "search.patience=1", "llm.concurrency=1"
        outcome = search(server, "budget.evaluations=8", *options, stand_in=False)
        assert outcome.out.count(busy) == 1
        told, asked = "".join(server.prompts), len(server.prompts)
        assert "measured 10.98x (95% interval 9.98 to 11.98), timed on a busy machine" in told
        assert "The machine was busy during this timing" in told
        gains = {lesson["title"]: lesson["gain"] for lesson in cli("memory", "--json").json}
        assert gains == {"tile": pytest.approx(3.11), "unroll": pytest.approx(2 / 3.11)}
        kept = cli("memory", "--json").out + cli("inspect", search.folder, "plan", "--json").out
        monkeypatch.setattr(Lucky, "submit", lambda self, job, *_: done(measured(2)))
        assert cli("resume", search.folder, "budget.evaluations=12").status == 0
    assert "3.11x (3.11x) of 11x11 tiles" in kept
    later = "".join(server.prompts[asked:]).replace("SPEED = 10.98", "")
    assert "where 3.11x was to be beaten" in later
    assert not re.search(r"10\.98|eleven", kept + later)


@pytest.mark.parametrize("origin", ["seed", "file", pytest.param("run", marks=pytest.mark.slow)])
def test_the_reference_is_exactly_eager_and_is_not_offered_for_export(cli, write, tmp_path, monkeypatch, origin):
    class Noisy(StandIn):
        def submit(self, job, find_duplicate=None):
            return done(measured(1.4))

    monkeypatch.setattr("kernelqd.search.run.open_cluster", Noisy)
    search = "search", f"task={write('task.py', UNLOWERED)}", "budget.evaluations=1"
    if origin == "run":
        cli(*search, f"run_dir={tmp_path / 'earlier'}")
    start = {"seed": "", "file": write("kernel.py", f"{UNLOWERED}ModelNew = Model"), "run": tmp_path / "earlier"}
    outcome = cli(*search, f"run_dir={tmp_path / 'run'}", f"start_from=[{start[origin]}]")
    assert (outcome.status, "Nothing faster was found" in outcome.out) == (0, True)
    assert not re.search(r"1\.40x|kernelqd export", outcome.out)
    assert cli("inspect", tmp_path / "run", "--json").json["best"]["speedup"]["eager"] == 1
    with Store.open(tmp_path / "run") as store:
        assert (store.is_reference(1), store.is_reference(2)) == (True, False)


def test_a_winner_that_is_confirmed_below_eager_loses_to_the_reference(cli, write, tmp_path, monkeypatch):
    class Close(StandIn):
        def submit(self, job, find_duplicate=None):
            return done(measured(0.95 if job.purpose == "confirm" else 1.05))

    monkeypatch.setattr("kernelqd.search.run.open_cluster", Close)
    options = f"task={write('task.py', UNLOWERED)}", f"start_from=[{write('kernel.py', 'ModelNew = 1')}]"
    outcome = cli("search", *options, f"run_dir={tmp_path / 'run'}", "budget.evaluations=2")
    assert "Nothing faster was found: the best is the reference itself, candidate 2, 1.00x eager" in outcome.out


@pytest.mark.parametrize(
    ("task", "evaluations"),
    [
        (task_text("x + 1"), 6),
        pytest.param(task_text("x + 1"), 2, marks=pytest.mark.slow),  # Too few for the reference to be a seed.
        pytest.param(UNLOWERED, 6, marks=pytest.mark.slow),
    ],
    ids=["seeds", "one seed", "no seeds"],
)
@pytest.mark.slow
def test_a_reference_that_fails_stops_the_run_before_anything_is_spent(
    search, cli, write, monkeypatch, task, evaluations
):
    class Unreadable(StandIn):
        def submit(self, job, find_duplicate=None):
            return done(Evaluation("runtime_error", "PermissionError: a package"))

    write("task.py", task)
    monkeypatch.setattr("kernelqd.search.run.open_cluster", Unreadable)
    with FakeLlm(lambda _: reply(2)) as server:
        outcome = search(server, f"budget.evaluations={evaluations}", "search.plan_share=0", stand_in=False)
        assert (outcome.status, server.requests, search.inspect()["evaluations"]) == (1, [], 0)
        assert re.search("(?s)The reference itself fails.*PermissionError: a package", outcome.err)
        monkeypatch.setattr("kernelqd.search.run.open_cluster", StandIn)
        assert cli("resume", search.folder).status == 0
        before = search.inspect("candidates"), len(server.requests)
        assert before[0][0]["status"] == "ok"
        monkeypatch.setattr("kernelqd.search.run.open_cluster", Unreadable)
        assert cli("resume", search.folder, "budget.evaluations=20").status == 1
        assert (search.inspect()["evaluations"], len(server.requests)) == (evaluations, before[1])
