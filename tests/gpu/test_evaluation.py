"""Evaluating on a device with memory of its own. `make test-all` runs these on a simulated GPU."""

import contextlib
import os
from dataclasses import replace

import pytest
import torch
from helpers import CASES, kernel, spec, task_text
from kernelqd.conf import ClusterConfig, Config, EvalConfig
from kernelqd.evaluators import Job, Sweep
from kernelqd.evaluators.backends import choose_targets
from kernelqd.evaluators.cluster import open_cluster
from kernelqd.evaluators.correctness.oracle import Oracle
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.tasks import TaskSpec, read_task
from kernelqd.tasks.draws import tensors_in
from kernelqd.tasks.task import Task, TaskError

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch sees no GPU")
QUICK = EvalConfig(["eager"], nsight=False)


def on_gpu(task, config=QUICK):
    return Evaluator(task, config, choose_targets("cuda", gpus=[0])[0])


def statuses(evaluator, *sources):
    evaluations = [evaluator.evaluate(Job(source, "search")) for source in sources]
    print(*(evaluation.reason for evaluation in evaluations), sep="\n")
    return [evaluation.status for evaluation in evaluations]


@pytest.mark.parametrize("name", ["relu", "in_place"])
def test_the_cases_get_the_verdicts_that_they_do_on_the_cpu(name):
    with on_gpu(read_task(str(CASES / name / "task.py"))) as evaluator:
        for file in sorted((CASES / name).glob("*_*.py")):
            evaluation = evaluator.evaluate(Job(file.read_text(), "search"))
            assert evaluation.status == ("ok" if file.name.startswith("right") else "wrong"), (file, evaluation.reason)
            assert all(timing.caches == "cold" for timing in evaluation.timings)


def test_an_evaluation_runs_the_reference_on_the_device_alone(monkeypatch):
    devices, run = set(), Oracle._run_native

    def recorded(oracle, inputs, earlier):
        devices.update(tensor.device.type for tensor in tensors_in(inputs))
        return run(oracle, inputs, earlier)

    monkeypatch.setattr(Oracle, "_run_native", recorded)
    with on_gpu(spec("x.softmax(1)")) as evaluator:
        declining = "if not x.is_contiguous():\n    raise NotImplementedError\nreturn x.softmax(1)"
        sources = [kernel(body) for body in (declining, "x.cpu().softmax(1)", "x.softmax(1) + torch.zeros(70)")]
        assert statuses(evaluator, *sources) == ["ok", "wrong", "runtime_error"]
    assert devices == {"cuda"}


def test_a_reference_may_name_cuda():
    body = "x + torch.arange(x.shape[1], device='cuda')"
    with on_gpu(spec(body, inputs="torch.randn(rows, cols, device='cuda')")) as evaluator:
        assert statuses(evaluator, kernel(body), kernel("x + 1")) == ["ok", "wrong"]


def test_a_reference_may_use_float8():
    inputs, body = "torch.randn(rows, cols).to(torch.float8_e4m3fn)", "x.float().sum(1)"
    with on_gpu(spec(body, inputs=inputs)) as evaluator:
        assert statuses(evaluator, kernel(body), kernel("x.float()[:, 1:].sum(1)")) == ["ok", "wrong"]


def test_an_input_that_is_indexed_is_never_cut_short_on_the_device(monkeypatch):
    failures, run = [], Task.run

    def recorded(task, model, inputs):
        try:
            return run(task, model, inputs)
        except TaskError:
            failures.append(task.device)
            raise

    monkeypatch.setattr(Task, "run", recorded)
    monkeypatch.setattr("kernelqd.evaluators.correctness.trials.DEVICE_PIECE_BYTES", 4 << 20)
    inputs, sizes = "torch.randn(rows, cols), torch.randperm(rows)", "rows = 2048\ncols = 1024"
    with on_gpu(spec("x[index]", args="x, index", inputs=inputs, sizes=sizes)) as evaluator:
        assert evaluator._testbed.workloads[0].oracle.split.positions == (1,)
    assert set(failures) == {"cpu"}


def test_graphs_and_taking_turns_with_memory_give_the_same_verdicts(monkeypatch):
    for module in ("timing.timer", "correctness.checker"):
        monkeypatch.setattr(f"kernelqd.evaluators.{module}.CROWDING", 0)
    with on_gpu(spec("x.relu()"), replace(QUICK, cuda_graphs=True)) as evaluator:
        cheat = (CASES / "relu" / "wrong_in_place_when_timed.py").read_text()
        assert statuses(evaluator, kernel("x.clamp(min=0)"), cheat) == ["ok", "wrong"]


def test_attention_is_timed_with_the_back_end_that_was_found_fastest():
    body, inputs = "F.scaled_dot_product_attention(x, x, x)", "torch.randn(1, 2, rows, 64)"
    with on_gpu(spec(body, inputs=inputs, sizes="rows = 16", dtype="bfloat16")) as evaluator:
        assert statuses(evaluator, kernel(body)) == ["ok"]
        (found,) = evaluator._testbed.baselines._attention.values()
        assert any(f"SDPBackend.{found}" in note for note in evaluator._testbed.baselines.notes) == bool(found)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_a_cluster_uses_every_gpu_and_profiles_elites(monkeypatch, tmp_path):
    report = '"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"\n"0","f","gpu__time_duration.sum","ns","9"'
    (ncu := tmp_path / "ncu").write_text(
        f"""#!/bin/sh\nwhile [ "$1" != --metrics ]; do [ "$1" = --log-file ] && log=$2; shift; done\nshift 2\n"$@"\n"""
        f"""echo '{report}' > "$log"\n"""
    )
    ncu.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    text = task_text("self.fc(x)", init="self.fc = nn.Linear(cols, 600)", sizes="rows = 4\ncols = 512")
    source = f"{text}\nModelNew = Model\n"
    config = Config(backend="cuda", eval=EvalConfig(["eager"]), cluster=ClusterConfig(gpus=[0, 1], builders=1))
    with contextlib.closing(open_cluster(TaskSpec("test", text), config, print)) as cluster:
        futures = [cluster.submit(Job(f"{source}# {least}", "search", {(0, 0, 0): least})) for least in (0, 100)]
        elite, loser = (future.result() for future in futures)
        assert {slot.name: slot.finished for slot in cluster._slots} == {"this machine": 2, "GPU 0": 1, "GPU 1": 1}
        assert [result.status for result in cluster.sweep(Sweep((source, "x = 1"))).result()] == ["ok", "rejected"]
    assert (elite.profile.feedback, loser.profile.feedback) == (("Nsight Compute on f: time 9 ns",), ()), elite.notes
