"""Choosing the winner."""

import pytest
from stand_in import UNLOWERED, StandIn, done, measured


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
