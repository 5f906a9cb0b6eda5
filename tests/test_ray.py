"""Real searches on Ray, inside namespaces that have no route out."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import nodes
import pytest
from helpers import CASES, KERNELQD, eventually, task_text
from simulation import SimulatedGpus

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(reason := nodes.why_not()), reason=str(reason))]
QUICK = ["eval.baselines=[eager]", "memory.enabled=false"]


def search_and_lose_a_node(run):
    """The task lies where only the head can see it. One node is killed while it evaluates."""
    nodes.start_head()
    doomed, _ = nodes.start_node(2), nodes.start_node(3)
    (nodes.HOME / "gates.py").write_text("def gate(x):\n    return x.tanh()\n")
    (nodes.HOME / "task.py").write_text("from gates import gate\n" + task_text("gate(x).softmax(-1)"))
    options = [f"task={nodes.HOME}/task.py", f"run_dir={run}", "cluster=ray", f"cluster.address={nodes.ADDRESS}"]
    with subprocess.Popen(
        [KERNELQD, "search", *options, *QUICK, "budget.evaluations=8"], stdout=subprocess.PIPE
    ) as search:
        said = ""
        for line in search.stdout:
            said += line.decode()
            if doomed.poll() is None and "Evaluator 2 of 2" in said and "x eager" in said:
                assert eventually(lambda: has_candidate(doomed.pid), 30)
                doomed.kill()
    print(said)
    return search.returncode


def has_candidate(node):
    """Whether the node's fork server has a child that has been confined."""
    from helpers import descendants

    return any("NoNewPrivs:\t1" in read(f"/proc/{pid}/status") for pid in descendants(node))


def read(file):
    try:
        return Path(file).read_text()
    except OSError:
        return ""


def test_a_search_on_three_nodes_survives_the_loss_of_one(tmp_path, cli):
    script = f"import sys, test_ray; sys.exit(test_ray.search_and_lose_a_node({str(tmp_path / 'run')!r}))"
    command = [*nodes.ISOLATED, sys.executable, "-c", script]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"worker on .*10\.77\.0\.2.* was lost.* tried again", done.stdout), done.stdout
    summary, candidates = (cli("inspect", tmp_path / "run", *what, "--json").json for what in ([], ["candidates"]))
    assert (summary["state"], summary["evaluations"], summary["best"]["confirmed"]) == ("finished", 8, True)
    first = "SELECT candidate, purpose, result FROM evaluations WHERE purpose IN ('search', 'duplicate') ORDER BY 1"
    rows = sqlite3.connect(tmp_path / "run" / "store.sqlite").execute(first).fetchall()
    assert [number for number, _, _ in rows] == [each["id"] for each in candidates]
    assert {json.loads(result)["status"] for _, purpose, result in rows if purpose == "search"} == {"ok"}


def drive_a_gpu_from_a_machine_without_one(folder):
    """The GPU's node is started as an autoscaler would start it: once Ray shows a demand for one."""
    nodes.start_head()
    os.environ["RAY_ADDRESS"] = nodes.ADDRESS
    task, own, options = CASES / "relu" / "task.py", dict(os.environ), ["cluster=ray", "backend=cuda", QUICK[0]]
    check = [KERNELQD, "check", task, task.with_name("right_clamp.py"), *options, "cluster.patience=300"]
    with SimulatedGpus(folder) as gpus, subprocess.Popen(check) as process:
        status = [nodes.RAY, "status"]
        assert eventually(lambda: "{'GPU': 1.0}" in subprocess.run(status, capture_output=True, text=True).stdout, 90)
        os.environ.update(gpus.environment)
        nodes.start_node(2, "--num-cpus=2", "--num-gpus=1")
        assert process.wait() == 0
        search = ["search", f"task={task}", "sizes.rows=4", *options, "budget.evaluations=2", f"run_dir={folder}/run"]
        export = ["export", f"{folder}/run", "--to", f"{folder}/out", "--name", "fast", "--candidate", "1"]
        for command in (search, export):
            subprocess.run([KERNELQD, *command], env=own, check=True)


def test_a_driver_without_a_gpu_asks_for_one_and_checks_searches_and_exports_on_it(tmp_path):
    script = f"import test_ray; test_ray.drive_a_gpu_from_a_machine_without_one({str(tmp_path)!r})"
    command = [*nodes.ISOLATED, sys.executable, "-c", script]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=700)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Asking its autoscaler" in done.stdout + done.stderr
    assert "Simulated GPU" in done.stdout
    assert "Simulated GPU" in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.skipif(not shutil.which("strace"), reason="it needs strace")
def test_a_sweep_on_a_private_ray_stays_on_loopback_and_leaves_nothing(write, tmp_path):
    write("good.py", task_text("x.sort(1).values"))
    write("bad.py", "import nonesuch\n" + task_text("x"))
    write("json.py", "raise SystemExit('a file in the working folder shadowed a module')")
    trace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-e", "signal=none", "-o", "calls"]
    sweep = [KERNELQD, "search", "-m", "task=bad.py,good.py", "cluster=ray", "run_dir=sweep", *QUICK]
    command = [*nodes.ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", *trace, *sweep]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400)  # strace waits for all.
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"bad.py +failed .*nonesuch", done.stdout)
    assert re.search(r"good.py +finished +1 +\d\.\d\dx", done.stdout)
    addresses = set(re.findall(r'inet_(?:addr|pton)\([^"]*"([^"]+)"', (tmp_path / "calls").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
