import json
import os
from pathlib import Path

import pytest
from helpers import task_text
from kernelqd.archive import Proposal, Store
from kernelqd.cli import sweep
from kernelqd.conf import UsageError
from kernelqd.conf.sweep import expand
from kernelqd.tasks import read_task
from kernelqd.tasks.folders import tasks_in
from stand_in import measured


@pytest.mark.parametrize(
    ("overrides", "shared", "runs"),
    [
        ("task=a,é seed=1", "seed=1", ["task=a", "task=é"]),
        ("task=a seed=range(2) start_from=[x,y]", "start_from=[x,y]", ["task=a seed=0", "task=a seed=1"]),
        ("task=a sizes.n=[1,2],[3,4] sizes.m=(1,2)", "sizes.m=(1,2)", ["task=a sizes.n=[1,2]", "task=a sizes.n=[3,4]"]),
        ("task='a,b' llm.command=x,y budget=quick,default", "llm.command=x,y", None),
    ],
)
def test_commas_sweep_all_but_texts_and_lists(overrides, shared, runs):
    runs = runs or ["task=a,b budget=quick", "task=a,b budget=default"]
    assert expand(overrides.split(), tasks_in) == (shared.split(), [each.split() for each in runs])


def test_a_folder_or_a_pattern_stands_for_its_files_in_order(write, tmp_path):
    files = [write(f"my tasks/{number}_é.py", "") for number in (1, 3, 11)]
    assert expand([f"task={tmp_path}/my tasks"], tasks_in)[1] == [[f"task={file}"] for file in files]
    assert tasks_in(f"{tmp_path}/*/*1_*.py") == [str(file) for file in files[::2]]


def test_another_projects_problem_is_one_task_and_a_folder_of_them_is_many():
    formats = Path(__file__).with_name("formats")
    for problem in (formats / "gpumode/practice/blend_py", formats / "robust_kbench/leaky_gain"):
        assert tasks_in(str(problem)) == tasks_in(str(problem.parent))[:1] == [str(problem)]
    assert [Path(found).name for found in tasks_in(f"{formats}/gpumode/practice")] == ["blend_py", "history_py"]
    assert [read_task(each).name for each in tasks_in(f"{formats}/flashinfer/definitions/norm")] == ["peak_norm_w48"]


@pytest.mark.parametrize(
    ("override", "message"),
    [("seed=range(99999999)", "up to 2,000"), ("cluster=local,ray", "one pool"), ("seed=1,(", "Bad option")],
)
def test_a_bad_sweep_is_refused(override, message):
    with pytest.raises(UsageError, match=message):
        expand(["task=a", override], tasks_in)


@pytest.mark.slow
def test_a_sweep_goes_past_bad_tasks_and_resumes_without_its_files(cli, write, tmp_path, monkeypatch):
    speeds, launched = {"001-fast": 4.0, "003-slow": 0.5, "004-crash": None}, []

    class Finished:
        """In place of a run's process."""

        def __init__(self, folder, guard):
            launched.append(folder.name)
            (folder / "log.txt").touch()
            self.returncode = 0 if (speed := speeds[folder.name]) else -11
            with Store.open(folder, to_write=True) as store:
                if speed:
                    store.add_evaluation(store.add_candidate(Proposal("", "")).id, measured(speed), "confirm", 1)
                    store.set(hardware="none", finished="budget.evaluations")

        def poll(self):
            return self.returncode

    monkeypatch.setattr(sweep, "_launch", lambda *given: (Finished(*given), os.open(os.devnull, os.O_RDONLY)))
    files = [write(f"{name}.py", task_text("x")) for name in ("fast", "absent", "slow", "crash")]
    files.pop(1).unlink()
    tasks = ",".join(str(tmp_path / f"{name}.py") for name in ("fast", "absent", "slow", "crash"))
    first = cli("search", "--multirun", f"task={tasks}", f"run_dir={tmp_path / 'sweep'}")
    assert (first.status, "Cannot read the task" in first.out, "Segmentation fault" in first.out) == (0, True, True)
    found = cli("inspect", tmp_path / "sweep", "--json").json
    assert [each["state"] for each in found["runs"]] == ["finished", "failed", "finished", "failed"]
    assert found["summary"]["eager"] == pytest.approx({"geometric_mean": 4**0.25, "fast_1": 0.25, "fast_2": 0.25})

    for file in files:
        file.unlink()
    speeds["004-crash"], moved = 1.5, (tmp_path / "sweep").rename(tmp_path / "moved")
    assert "50%" in cli("resume", moved).out
    assert launched[3:] == ["004-crash"]
    assert cli("resume", moved, "budget.evaluations=500").status == 0
    with Store.open(moved / "001-fast") as store:
        assert (store.config.budget.evaluations, len(launched)) == (500, 7)
    assert "already holds a run" in cli("search", "task=softmax", f"run_dir={moved}").err
    (moved / "sweep.json").write_text(json.dumps({"format": 99}))
    assert "newer kernelqd" in cli("resume", moved).err
