"""The GPU's path from end to end, on the simulated device of simulated_gpu/."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from helpers import CASES, KERNELQD, ROOT, kernel, task_text
from simulation import SimulatedGpus

QUICK = ["eval.baselines=[eager]", "eval.nsight=false"]
RELU = [CASES / "relu" / "task.py", CASES / "relu" / "right_clamp.py", *QUICK]


def run(gpus, *command, status=0):
    done = subprocess.run(
        list(map(str, command)), env=os.environ | gpus.environment, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def python(gpus, code):
    return run(gpus, sys.executable, "-c", textwrap.dedent(code)).stdout


def gpu_tests(gpus, *options):
    command = ["-m", "pytest", "-q", "-p", "no:cacheprovider", "--confcutdir", "tests/gpu"]
    said = run(gpus, sys.executable, ROOT / "tests/gpu/in_place.py", *command, "tests/gpu/test_evaluation.py", *options)
    assert " passed" in said.stdout and "skipped" not in said.stdout, said.stdout


@pytest.mark.slow
def test_host_and_device_tensors_do_not_mix_and_the_reference_runs_on_the_device(tmp_path):
    with SimulatedGpus(tmp_path) as gpus:
        gpu_tests(gpus, "-k", "device_alone or name_cuda or float8")


@pytest.mark.slow
def test_the_other_tests_that_a_real_gpu_must_pass(tmp_path):
    with SimulatedGpus(tmp_path, gpus=2) as gpus:
        gpu_tests(gpus, "-k", "not (device_alone or name_cuda or float8)")


@pytest.mark.slow
def test_nothing_of_a_workloads_size_crosses_to_or_from_the_host(tmp_path):
    task, source = task_text("x.softmax(1)", sizes="rows = 256\ncols = 1024"), kernel("x.softmax(1)")
    code = f"""
        import sitecustomize
        from kernelqd.conf import EvalConfig
        from kernelqd.evaluators import Job
        from kernelqd.evaluators.backends import choose_targets
        from kernelqd.evaluators.host.evaluator import Evaluator
        from kernelqd.tasks import TaskSpec

        config = EvalConfig(["eager"], nsight=False)
        with Evaluator(TaskSpec("test", {task!r}), config, choose_targets()[0]) as evaluator:
            assert evaluator.peaks
            before = sum(sitecustomize.COUNTERS)
            print(evaluator.evaluate(Job({source!r}, "confirm")).status, sum(sitecustomize.COUNTERS) - before)
    """
    with SimulatedGpus(tmp_path) as gpus:
        status, moved = python(gpus, code).split()
    assert status == "ok"
    assert 0 < int(moved) < 256 * 1024 * 4 / 16


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["triton", "cuda"])
def test_a_search_and_its_export_used_in_a_model(backend, tmp_path):
    folder, options = tmp_path / "run", ["task=add_rmsnorm", "sizes.rows=4", "sizes.cols=128", f"backend={backend}"]
    options += ["budget.evaluations=8", "search.plan_share=0", "search.settings_per_sweep=3", "memory.enabled=false"]
    with SimulatedGpus(tmp_path, gpus=2) as gpus:
        said = run(gpus, KERNELQD, "search", *options, *QUICK, "cluster.gpus=[1]", f"run_dir={folder}").stdout
        summary = json.loads(run(gpus, KERNELQD, "inspect", folder, "--json").stdout)
        run(gpus, KERNELQD, "export", folder, "--to", tmp_path / "out", "--name", "fast", "--candidate", 1)
        used = python(
            gpus,
            f"""
            import sys, torch
            sys.path.append({str(tmp_path / "out")!r})
            import fast
            torch.cuda.init()
            x, residual = torch.randn(4, 128).cuda(), torch.randn(4, 128).cuda()
            layer, head = fast.ModelNew(128).cuda().eval(), torch.nn.Linear(128, 3).cuda()
            with torch.no_grad():
                torch.testing.assert_close(head(layer(x, residual)).cpu(), head(layer.norm(x + residual)).cpu())
                with torch.profiler.profile() as profile:
                    print(layer(x, residual).device, end=" ")
                print(any("rms_norm" in event.name for event in profile.events()))
            """,
        )
    assert "Simulated GPU" in said
    assert (summary["evaluations"], summary["best"]["confirmed"]) == (8, True)
    assert used.strip() == "cuda:0 False"  # The kernel ran, and not the reference.


@pytest.mark.slow
def test_a_check_on_an_amd_gpu_takes_the_one_that_it_is_told_to(tmp_path):
    with SimulatedGpus(tmp_path, gpus=3, amd=True) as gpus:
        found = json.loads(run(gpus, KERNELQD, "check", *RELU, "cluster.gpus=[2]", "--json").stdout)
        seen = python(
            gpus,
            """
            from kernelqd.evaluators.backends.gpu.discovery import chosen_gpus, visibility
            print(*visibility(chosen_gpus([2])).items())
            """,
        )
    assert (found["status"], "gfx942" in found["hardware"]) == ("ok", True)
    assert seen.strip() == "('HIP_VISIBLE_DEVICES', '2') ('CUDA_VISIBLE_DEVICES', '2')"


@pytest.mark.slow
def test_a_task_that_does_not_fit_the_gpu_is_refused_with_its_size(tmp_path):
    with SimulatedGpus(tmp_path, memory=1 << 30) as gpus:
        said = run(gpus, KERNELQD, "search", "task=softmax", "sizes.rows=65536", f"run_dir={tmp_path}/run", status=2)
    assert "too large for Simulated GPU" in " ".join(said.stderr.split())


@pytest.mark.slow
def test_a_gpu_that_hangs_on_opening_is_given_up_on(tmp_path):
    code = f"""
        from kernelqd.cli.main import run
        from kernelqd.evaluators.cluster import wait_limit
        wait_limit.LEAST_OPENING_SECONDS = 0
        raise SystemExit(run(["check", *{list(map(str, RELU))}, "cluster.patience=8"]))
    """
    with SimulatedGpus(tmp_path, seconds_to_start=600) as gpus:
        said = run(gpus, sys.executable, "-c", textwrap.dedent(code), status=1)
    assert "GPU 0 cannot be used. It was not ready within 8 s" in " ".join(said.stderr.split())


@pytest.mark.slow
def test_a_cached_triton_launcher_is_seen_as_the_kernels_own_launch(tmp_path, write):
    (page,) = (ROOT / "mutators/llm/techniques").glob("*/cheap_launches.md")
    source = write("kernel.py", page.read_text().split("```python\n")[1].partition("```")[0])
    task = write(
        "task.py", task_text("(x * self.gain).clamp(-1, 1)", init="self.gain = nn.Parameter(torch.ones(cols))")
    )
    with SimulatedGpus(tmp_path) as gpus:
        result = json.loads(run(gpus, KERNELQD, "check", task, source, *QUICK, "--json").stdout)
    assert (result["status"], result["profile"]["launches"], result["cell"][1]) == ("ok", ["limit"], 3)
