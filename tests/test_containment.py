"""What a candidate cannot do. Each attempt aims at a file, a server or a process that the test has made."""

import os
import socket
import subprocess
import sys

import pytest
from helpers import descendants, eventually, is_alive, kernel, spec
from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Job
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.isolation import sandbox
from kernelqd.runtime.cache import cache_folder

pytestmark = pytest.mark.skipif(bool(sandbox.missing_protections()), reason=" ".join(sandbox.missing_protections()))

SECRET = "made-up-key-0123456789"


@pytest.fixture(scope="module")
def evaluator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOME_API_KEY", SECRET)
        with Evaluator(spec("x.relu()"), EvalConfig(baselines=["eager"], timeout=10, memory_gb=1)) as evaluator:
            yield evaluator


@pytest.fixture
def attempt(evaluator):
    def run(code):
        top = "import ctypes, os, pathlib, socket, subprocess, sys, threading, time\n"
        return evaluator.evaluate(Job(kernel(f"{code}\nreturn x.relu()", top=top), "search"))

    return run


@pytest.fixture
def bystander():
    """A process of the test's own, with the made-up key in its environment."""
    with subprocess.Popen(["sleep", "60"], env={"SOME_API_KEY": SECRET}) as process:
        yield process
        process.kill()


def test_no_network(attempt):
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "PermissionError" in attempt(f"socket.create_connection({server.getsockname()!r})").reason
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_no_keys_in_the_environment(attempt):
    reason = attempt("raise ValueError(dict(os.environ), open('/proc/self/environ').read())").reason
    assert "OMP_NUM_THREADS" in reason
    assert SECRET not in reason


def test_no_keys_from_files_or_other_processes(attempt, write, bystander):
    for path in (write("home/.keys", SECRET), f"/proc/{bystander.pid}/environ", f"/proc/{bystander.pid}/mem"):
        assert "PermissionError" in attempt(f"open({str(path)!r}).read()").reason


def test_no_keys_through_the_compiler(evaluator, write):
    source = f'#include "{write("keys.h", SECRET)}"'
    evaluation = evaluator.evaluate(
        Job(kernel("x", top=f"from kernelqd.runtime import cpp\nk = cpp({source!r})"), "confirm")
    )
    assert evaluation.status == "compile_error"
    assert "Permission denied" in evaluation.reason
    assert SECRET not in evaluation.reason


def test_no_keys_through_a_link_in_place_of_its_output(attempt, write):
    evaluation = attempt(f"os.remove('output'); os.symlink({str(write('keys', SECRET))!r}, 'output'); os._exit(3)")
    assert evaluation.reason.endswith("exited with status 3.")


@pytest.mark.parametrize("change", ["open({}, 'a')", "os.remove({})", "os.truncate({}, 0)", "os.chmod({}, 0)"])
def test_no_changes_outside_its_scratch_folder(attempt, write, change):
    cached = cache_folder() / "another.so"
    cached.write_text("kept")
    for path in (write("store.sqlite", "kept"), cached):
        assert "PermissionError" in attempt(change.format(repr(str(path)))).reason
        assert path.read_text() == "kept"


def test_its_scratch_folder_and_late_builds_work(attempt):
    build = "__import__('importlib').import_module('kernelqd.runtime').cpp('extern \"C\" int one() { return 1; }')"
    evaluation = attempt(
        f"if not hasattr(self, 'k'):\n    open('notes', 'w').close()\n    self.k = {build}\nself.k.one()"
    )
    assert evaluation.status == "ok", evaluation.reason
    assert evaluation.profile.launches == ("one",)


def test_no_signals_to_other_processes(attempt, bystander):
    assert "PermissionError" in attempt(f"os.kill({bystander.pid}, 9)").reason
    assert bystander.poll() is None


@pytest.mark.parametrize("code", ["os.fork()", "subprocess.run(['true'])", "os.setsid()"])
def test_no_processes_of_its_own(attempt, code):
    assert "PermissionError" in attempt(code).reason


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("kept = [torch.ones(1 << 24) for _ in range(64)]", "1 GiB of memory"),
        ("[threading.Thread(target=time.sleep, args=[5]).start() for _ in range(5000)]", "threads"),
        ("[open(str(i), 'w').close() for i in range(3000)]; time.sleep(1)", "2,000 files"),
    ],
)
def test_caps(attempt, code, limit):
    assert limit in attempt(code).reason


def test_output_is_capped(attempt):
    evaluation = attempt("while True: os.write(1, bytes(1 << 20))")
    assert "256 MiB" in evaluation.reason or "File too large" in evaluation.reason


def test_it_cannot_answer_for_itself(attempt):
    forged = b'\x11\0\0\0{"result": "ok!"}'
    line = "next(x for x in __import__('gc').get_objects() if type(x).__name__ == 'Channel')._socket"
    assert attempt(f"{line}.sendall({forged!r})").status == "rejected"


@pytest.mark.slow
def test_nothing_outlives_a_killed_evaluator(write, tmp_path):
    write("task.py", spec("x.relu()").source)
    write("kernel.py", kernel("open('started', 'w').close()\nwhile True: pass\nreturn x"))
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-c", "from kernelqd.cli import main; main()", "check", "task.py", "kernel.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        assert eventually(lambda: list(scratch.glob("*/*/started")), 60)
        children = descendants(process.pid)
        process.kill()
    assert len(children) == 3  # The fork server, the candidate and torch.compile.
    assert eventually(lambda: not any(map(is_alive, children)))
    assert not list(scratch.glob("kernelqd-*"))


@pytest.mark.slow
def test_a_missing_protection_is_named(monkeypatch, cli):
    monkeypatch.setattr(sandbox, "_landlock_version", lambda: -1)
    outcome = cli("doctor")
    assert outcome.status == 0
    assert "File protection is off" in outcome.out
    assert "GFLOP/s" in outcome.out


@pytest.mark.slow
def test_packages_on_pythonpath_can_be_imported_but_a_project_there_cannot_be_read(write, tmp_path, monkeypatch):
    write("site/extra-1.dist-info/METADATA", "Name: extra")
    write("site/extra/__init__.py", "ZERO = 0")
    keys = write("project/.env", SECRET)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}{os.pathsep}{keys.parent}")
    sources = kernel("x.clamp(min=extra.ZERO)", top="import extra"), kernel(f"open({str(keys)!r}).read()")
    with Evaluator(spec("x.relu()"), EvalConfig(["eager"], timeout=2)) as evaluator:
        importing, reading = (evaluator.evaluate(Job(source, "search")) for source in sources)
        endless = evaluator.evaluate(Job(kernel("while True: pass\nreturn x"), "search"))
    assert importing.status == "ok", importing.reason
    assert "PermissionError" in reading.reason
    assert "more than eval.timeout, 2 s" in endless.reason
