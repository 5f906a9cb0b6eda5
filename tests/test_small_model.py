"""A search against a real, small model, whose replies are bad in ways that no script thinks of.

Opt in by naming a server on loopback:

    transformers serve HuggingFaceTB/SmolLM2-135M-Instruct --host 127.0.0.1 --port 8000
    KERNELQD_TEST_SERVER=http://127.0.0.1:8000/v1 .venv/bin/pytest tests/test_small_model.py
"""

import os

import pytest
from helpers import task_text

SERVER = os.environ.get("KERNELQD_TEST_SERVER")


@pytest.mark.skipif(not SERVER, reason="KERNELQD_TEST_SERVER names no server")
def test_the_search_ends_cleanly(cli, write, tmp_path):
    task, run = write("task.py", task_text("x.cumsum(1)")), tmp_path / "run"
    model = ["llm.model=HuggingFaceTB/SmolLM2-135M-Instruct", f"llm.api_base={SERVER}", "llm.context=8192"]
    pace = ["llm.max_tokens=120", "llm.concurrency=1", "llm.evolve_every=3", "budget.evaluations=5", "budget.calls=7"]
    outcome = cli("search", f"task={task}", f"run_dir={run}", "eval.baselines=[eager]", *model, *pace)
    print(outcome.out)
    assert outcome.status == 0, outcome.err
    summary = cli("inspect", run, "--json").json
    assert summary["state"] == "finished"
    assert summary["llm"]["calls"] >= 4
    assert all(each["status"] for each in cli("inspect", run, "candidates", "--json").json)
