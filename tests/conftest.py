import contextlib
import io
import json
import os
import sys
import textwrap
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from kernelqd.cli.main import run
from stand_in import KEY, UNLOWERED, StandIn

# Parallel workers each take cores of their own, since OpenMP threads that share cores with strangers crawl. This comes
# before PyTorch is imported. Kernels still get two threads, so that their sharing of work is tested.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    assert "torch" not in sys.modules
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: workers] or cores)
    os.environ["OMP_NUM_THREADS"] = "2"

os.environ["CUDA_VISIBLE_DEVICES"] = ""  # These tests give the same results anywhere. gpu/ holds those for a GPU.

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The slow files go first, so that no worker is left with one at the end."""
    slow = ["ray", "simulated_gpu", "cases", "search", "synthesis", "backends", "docs", "gpu_synthesis", "llm_search"]
    order = {f"test_{name}": place for place, name in enumerate(slow)}
    items.sort(key=lambda item: order.get(item.path.stem, len(order)))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test depends on what an earlier run built. The space is there to be handled."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELQD_CACHE", str(tmp_path_factory.mktemp("kernel cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def private_memory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(scope="session")
def cli():
    """Runs a command in this process, which spares importing PyTorch again."""

    def call(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = run([str(each) for each in arguments])
        return Outcome(status, out.getvalue(), err.getvalue())

    return call


@pytest.fixture
def write(tmp_path):
    def call(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    return call


@pytest.fixture
def search(cli, write, tmp_path, monkeypatch):
    """A search with a scripted model."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    task = write("task.py", UNLOWERED)

    def call(server, *options, stand_in=True, folder="run", agent=False):
        if stand_in:
            monkeypatch.setattr("kernelqd.search.run.open_cluster", StandIn)
        given = [f"task={task}", f"run_dir={tmp_path / folder}", "llm.model=local", f"llm.api_base={server.url}"]
        return cli("search", *given, "eval.baselines=[eager]", *([] if agent else ["llm.agent=false"]), *options)

    call.folder = tmp_path / "run"
    call.inspect = lambda *what, folder="run": cli("inspect", tmp_path / folder, *what, "--json").json
    return call
