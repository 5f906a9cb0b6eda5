"""The commands, as a user runs them."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv

import pytest
import torch
from helpers import KERNELQD, descendants, eventually, is_alive, kernel, task_text
from kernelqd.archive import Store
from kernelqd.cli.describe import print_result
from kernelqd.evaluators import Evaluation, Ratio, Timing
from stand_in import StandIn

pytestmark = pytest.mark.slow
QUICK = "eval.baselines=[eager]"
TASK = "from gates import gate\n" + task_text(
    "self.norm(gate(x) * y).log_softmax(-1)",
    args="x, y",
    inputs="torch.randn(rows, cols), torch.randn(rows, cols)",
    init="self.norm = nn.LayerNorm(cols)",
    sizes="rows = 61\ncols = 333",
)


@pytest.fixture(scope="module")
def story(tmp_path_factory, cli):
    """A search on a user's file, interrupted with Ctrl-C, and resumed after the file is gone."""
    home = tmp_path_factory.mktemp("mes tâches [1]")
    (home / "my layer.py").write_bytes(TASK.replace("\n", "\r\n").encode("utf-8-sig"))
    (home / "gates.py").write_text("def gate(x):\n    return x.tanh()\n")
    (home / "json.py").write_text("raise SystemExit('a file in the working folder shadowed a module')")
    command = [KERNELQD, "search", "task=my layer.py", "run_dir=the run", "budget.evaluations=500", QUICK]
    with subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        lines = []
        while not lines or not lines[-1].startswith("   4 "):
            lines.append(process.stdout.readline())
            assert lines[-1], "".join(lines)
        live, children = cli("inspect", home / "the run", "--json").json, descendants(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        first = "".join(lines) + process.stdout.read()
    stopped = cli("inspect", home / "the run", "--json").json
    before = cli("inspect", home / "the run", "candidates", "--json").json
    for name in ("my layer.py", "gates.py"):
        (home / name).unlink()
    run = (home / "the run").rename(home / "moved")
    resumed = cli("resume", run, "budget.evaluations=11")
    return locals()


def test_ctrl_c_stops_with_the_best_so_far_and_leaves_nothing_running(story):
    assert story["process"].returncode == 130
    assert (story["live"]["state"], story["stopped"]["state"]) == ("running", "stopped")
    assert "Best so far, not yet confirmed" in story["first"]
    assert "resume 'the run'" in story["first"]
    assert "\x1b" not in story["first"]
    assert eventually(lambda: not any(map(is_alive, story["children"])))


def test_resume_continues_to_the_total(story, cli):
    assert story["resumed"].status == 0, story["resumed"].err
    summary = cli("inspect", story["run"], "--json").json
    assert (summary["state"], summary["evaluations"], summary["llm"]["usd"]) == ("finished", 11, 0)
    assert summary["cells"]["filled"] >= 4
    assert summary["best"]["confirmed"]
    after = cli("inspect", story["run"], "--json", "candidates").json
    assert [each["summary"] for each in after[: len(story["before"])]] == [each["summary"] for each in story["before"]]
    assert [each["status"] for each in after].count("ok") == 11
    assert {"synthesis", "reference"} <= {each["mutator"] for each in after}
    assert "evaluations: 11" in (story["run"] / "config.yaml").read_text()


def test_the_plan_has_measurements_and_a_resume_with_no_budget_left_keeps_it(story, cli, tmp_path, monkeypatch):
    run = shutil.copytree(story["run"], tmp_path / "run")
    plan = cli("inspect", run, "plan", "--json").json
    assert any(each["parent"] and each["predicted"] and each["measured"] for each in plan)
    monkeypatch.setattr(StandIn, "hardware", cli("inspect", run, 1, "--json").json["evaluation"]["hardware"])
    monkeypatch.setattr("kernelqd.search.run.open_cluster", StandIn)
    assert cli("resume", run).status == 0
    assert cli("inspect", run, "plan", "--json").json == plan


def test_inspect_shows_one_candidate(story, cli):
    best = cli("inspect", story["run"], "--json").json["best"]["id"]
    assert cli("inspect", story["run"], best, "--json").json["source"] == (story["run"] / "best.py").read_text()
    assert "unseen shapes" in cli("inspect", story["run"], best).out
    assert "the reference itself" in cli("inspect", story["run"], "candidates").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search task=softmax run_dir=RUN", "already holds a run"),
        ("search", "Name a task"),
        ("search task=sofmax", "Did you mean softmax"),
        ("search task=softmax backend=tritn", "Did you mean triton"),
        ("search task=softmax start_from=[absent.py]", "Cannot read the kernel file"),
        ("resume RUN sizes.rows=3", "cannot change within a run"),
        ("resume absent", "not a run folder"),
        ("inspect RUN 999", "no candidate 999"),
        ("export RUN --to RUN --name fine", "neither empty nor an export"),
        ("export RUN --to new --name not-a-name", "that Python can import"),
        ("check softmax absent.py seed=1", "no effect on a check"),
    ],
)
def test_bad_input_is_refused_and_the_run_is_left_alone(story, cli, arguments, message):
    before = (story["run"] / "store.sqlite").read_bytes()
    outcome = cli(*(word.replace("RUN", str(story["run"])) for word in arguments.split()))
    assert outcome.status == 2
    assert message in outcome.err
    assert (story["run"] / "store.sqlite").read_bytes() == before


def test_the_export_installs_and_runs_without_kernelqd(story, cli, tmp_path):
    outcome = cli("export", story["run"], "--to", tmp_path / "my package", "--name", "fast_layer", "--candidate", 1)
    assert outcome.status == 0, outcome.err
    assert "x eager" in (tmp_path / "my package" / "README.md").read_text()
    venv.create(tmp_path / "env")
    site = tmp_path / "env" / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    (site / "torch.pth").write_text(sysconfig.get_path("purelib"))  # Its own .pth files, kernelqd's too, stay unread.
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation", "--target", site]
    subprocess.run([*pip, tmp_path / "my package"], check=True)
    for installed in ("fast_layer", "build"):
        shutil.rmtree(tmp_path / "my package" / installed)
    script = """if True:
        import importlib.util, torch
        from fast_layer import ModelNew, reference
        assert importlib.util.find_spec("kernelqd") is None
        model, fast = reference.Model(333), ModelNew(333)
        torch.nn.init.normal_(model.norm.weight)
        fast.load_state_dict(model.state_dict())
        x, y = torch.randn(2, 61, 333)
        with torch.no_grad(), torch.profiler.profile() as seen:
            got = fast(x, y)
        assert not any("layer_norm" in event.name for event in seen.events())
        torch.testing.assert_close(got, model(x, y))
        import benchmark
        benchmark.main()
    """
    environment = os.environ | {"KERNELQD_CACHE": str(tmp_path / "cache")}
    python, place = tmp_path / "env" / "bin" / "python", {"cwd": tmp_path / "my package", "env": environment}
    own_test = subprocess.Popen([python, "test_fast_layer.py"], **place)  # Both build into one empty cache.
    assert "x eager" in subprocess.check_output([python, "-c", script, "--eager-only"], text=True, **place)
    assert own_test.wait() == 0


def test_a_run_moved_to_other_hardware_measures_its_elites_again(story, cli, tmp_path):
    run, threads = shutil.copytree(story["run"], tmp_path / "run"), torch.get_num_threads()
    torch.set_num_threads(threads + 1 if threads == 1 else threads - 1)
    try:
        outcome = cli("resume", run)
    finally:
        torch.set_num_threads(threads)
    assert "its elites are measured again" in outcome.out
    with Store.open(run) as store, Store.open(story["run"]) as old:
        assert {elite.id for elite in store.elites()} == {elite.id for elite in old.elites()}
        assert store.best().evaluation.hardware != old.best().evaluation.hardware


def test_an_untraceable_task_starts_from_the_reference_and_the_users_kernel_is_tuned(cli, write, tmp_path):
    body = "x * 2 if x[0, 0] > 0 else x * 3"
    top = "PARAMS = {'A': 1, 'B': 1}\nCHOICES = {'A': range(1, 3), 'B': [1, 2]}\n"
    top += "def allowed(p): return p['A'] + p['B'] < 4\n"
    task, mine = write("task.py", task_text(body)), write("mine.py", kernel(body, top=top))
    outcome = cli("search", f"task={task}", f"start_from=[{mine}]", f"run_dir={tmp_path / 'run'}", QUICK)
    assert outcome.status == 0
    assert "starts from the reference itself, since torch.export cannot trace" in outcome.out
    assert "has been tried" in outcome.out
    candidates = cli("inspect", tmp_path / "run", "candidates", "--json").json
    assert [each["mutator"] for each in candidates[:2]] == ["start", "reference"]
    assert 2 <= sum(each["status"] == "ok" for each in candidates) <= 4


def test_the_result_says_when_nothing_beats_pytorch(story, tmp_path, capsys):
    ratios = {"eager": Ratio(3.0, 2.9, 3.1), "compile": Ratio(1.03, 0.99, 1.05)}
    timing = Timing("n=1", {"kernel": 1, "eager": 3, "compile": 1}, ratios, 48, "warm", 0.5, "memory bandwidth")
    with Store.open(shutil.copytree(story["run"], tmp_path / "run"), to_write=True) as store:
        store.add_evaluation(
            1, Evaluation("ok", cell=(0, 0, 0), timings=(timing,), hardware=store.get("hardware")), "confirm", 1
        )
        print_result(store)
    assert "Nothing beats PyTorch" in capsys.readouterr().out


def test_check_times_both_baselines_and_prints_json_alone(write):
    task = write("task.py", "print('from the task')\n" + task_text("x.relu() + 1"))
    right = write("right.py", kernel("x.clamp(min=0) + 1"))
    done = subprocess.run([KERNELQD, "check", task, right, "--json", "sizes.rows=8"], capture_output=True, text=True)
    result = json.loads(done.stdout)
    assert (done.returncode, result["status"]) == (0, "ok")
    assert min(result["speedup"]["eager"], result["speedup"]["compile"]) > 0


def test_a_kernels_text_cannot_drive_the_terminal(cli, write):
    rude = write("rude.py", kernel("raise ValueError('\\x1b[2J[red]gone[/red]')\nreturn x"))
    outcome = cli("check", write("task.py", task_text("x + 1")), rude)
    assert outcome.status == 1
    assert re.search(r"ValueError: .\[2J\[red\]gone\[/red\]", outcome.out)
    assert "\x1b" not in outcome.out
