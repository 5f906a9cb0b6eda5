"""What a run's folder and its children survive. benchmarks/faults.py kills whole runs at random moments."""

import errno
import sqlite3
import subprocess
import sys
from unittest.mock import Mock

import nodes
import pytest
from fake_llm import FakeLlm
from helpers import KERNELQD, descendants, eventually, is_alive, kernel, spec
from kernelqd.archive import Proposal, Store
from kernelqd.conf import Config, EvalConfig, RunError
from kernelqd.evaluators import Job
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.search.calls import Calls
from stand_in import StandIn, measured, reply

needs_namespaces = pytest.mark.skipif(bool(reason := nodes.why_not()), reason=str(reason))


@pytest.fixture
def folder(tmp_path):
    with Store.create(tmp_path / "run", Config(), spec("x")) as store:
        store.set(hardware="none")
        for _ in range(20):
            store.add_evaluation(store.add_candidate(Proposal("x" * 3000, "test")).id, measured(2.0), "search", 1)
    return store.folder


@pytest.mark.slow
def test_a_reply_that_was_stored_is_used_after_a_stop_and_not_asked_for_again(search, cli):
    with FakeLlm(lambda _: reply(3.0)) as server:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Calls, "use", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
            assert search(server, "budget.calls=1", "search.plan_share=0").status == 130
        assert (len(server.requests), len(search.inspect("candidates"))) == (1, 1)
        assert cli("resume", search.folder).status == 0
    assert (len(server.requests), search.inspect()["best"]["speedup"]["eager"]) == (1, 3.0)


def test_a_command_that_is_answering_dies_with_a_killed_driver():
    script = """if True:
        from kernelqd.archive import Call
        from kernelqd.conf import LlmConfig
        from kernelqd.mutators.llm.command import Command
        Command(LlmConfig(command="sh -c 'sleep 60 & sleep 60'")).send(Call("mutate", "command", "?"))"""
    with subprocess.Popen([sys.executable, "-c", script]) as driver:
        assert eventually(lambda: len(descendants(driver.pid)) >= 3)
        children = descendants(driver.pid)
        driver.kill()
    assert eventually(lambda: not any(map(is_alive, children)))


def test_a_start_that_was_killed_leaves_a_folder_that_can_be_used(write, tmp_path):
    for name in ("writer.lock", "store.sqlite.unfinished"):
        write(f"run/{name}", "half")
    Store.create(tmp_path / "run", Config(), spec("x")).close()
    assert sorted(each.name for each in (tmp_path / "run").iterdir()) == ["store.sqlite", "writer.lock"]


@needs_namespaces
def test_a_read_only_run_opens_even_if_its_writer_died_in_a_commit(folder, cli):
    script = """if True:
        import os, sqlite3, sys
        db = sqlite3.connect(sys.argv[1])
        db.executescript("PRAGMA cache_size = 1; BEGIN; DELETE FROM evaluations; UPDATE candidates SET source = 1")
        os._exit(0)"""
    subprocess.run([sys.executable, "-c", script, folder / "store.sqlite"], check=True)
    read_only = 'mount --bind "$1" "$1" && mount -o remount,ro,bind "$1" && "$0" inspect "$1" && "$0" resume "$1"'
    done = subprocess.run([*nodes.ISOLATED, "sh", "-c", read_only, KERNELQD, folder], capture_output=True, text=True)
    assert ("20 evaluations" in done.stdout, "Read-only file system" in done.stderr, done.returncode) == (True, True, 2)
    assert cli("inspect", folder, "--json").json["evaluations"] == 20


@pytest.mark.slow
def test_a_full_disk_stops_the_run_with_a_sound_store(search, cli):
    from kernelqd.archive import folder

    def with_little_room(path, real=folder.open_to_write):
        (db := real(path)).execute("PRAGMA max_page_count = 45")
        return db

    with FakeLlm(lambda _: reply(3.0)) as server:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(folder, "open_to_write", with_little_room)
            outcome = search(server, "budget.evaluations=30", "search.plan_share=0")
        assert (outcome.status, "The disk is full" in outcome.err, "Best so far" in outcome.out) == (1, True, True)
        assert 1 < outcome.out.count("x eager  ") == search.inspect()["evaluations"] < 30
        assert cli("resume", search.folder).status == 0
    assert search.inspect()["evaluations"] == 30


@pytest.mark.parametrize("part", ["page", "record"])
def test_damage_deep_in_a_store_is_found_before_anything_is_written(folder, cli, part):
    file = folder / "store.sqlite"
    if part == "page":
        top = sqlite3.connect(file).execute("SELECT rootpage FROM sqlite_master WHERE name = 'candidates'").fetchone()
        damaged = bytearray(file.read_bytes())
        damaged[4096 * (top[0] - 1) : 4096 * top[0]] = b"\xff" * 4096
    else:
        damaged = file.read_bytes().replace(b'{"status"', b'\0"status"')
    file.write_bytes(damaged)
    for command in (["resume", folder], ["inspect", folder, "candidates"]):
        assert ((outcome := cli(*command)).status, "damaged" in outcome.err) == (2, True)
    assert file.read_bytes() == damaged


@pytest.mark.slow
def test_a_kill_from_outside_or_a_full_disk_is_not_the_kernels_fault(monkeypatch):
    from kernelqd.evaluators.correctness.checker import Checker

    def killed_once(self, *arguments, real=Checker.check_first):
        monkeypatch.undo()
        self._worker.process._signal(9)
        return real(self, *arguments)

    with Evaluator(spec("x + 1"), EvalConfig(["eager"])) as evaluator:
        monkeypatch.setattr(Checker, "check_first", killed_once)
        assert evaluator.evaluate(Job(kernel("x + 1"), "search")).status == "ok"
        suicide = kernel("os.kill(os.getpid(), 9)\nreturn x", top="import os")
        assert evaluator.evaluate(Job(suicide, "search")).status == "runtime_error"
        monkeypatch.setattr("os.posix_fallocate", Mock(side_effect=OSError(errno.EDQUOT, "Disk quota exceeded")))
        with pytest.raises(RunError, match="is full"):
            evaluator.evaluate(Job(kernel("x + 2"), "search"))


def test_a_full_cache_disk_is_named_and_keeps_no_partial_file(tmp_path, monkeypatch):
    from kernelqd.runtime.cache import publish

    monkeypatch.setattr("pathlib.Path.replace", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(OSError, match=r"No space left on device.*kernel\.so"):
        publish(b"code", tmp_path / "kernel.so")
    assert not list(tmp_path.iterdir())


def test_a_file_system_that_cannot_lock_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("kernelqd.search.run.open_cluster", StandIn)
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOSYS, "Function not implemented")))
    outcome = cli("search", "task=softmax", f"run_dir={tmp_path / 'run'}")
    assert (outcome.status, "cannot lock files" in " ".join(outcome.err.split())) == (2, True)


def test_without_flock_a_gpus_lock_says_so_and_a_run_can_still_be_read(folder, cli, tmp_path, monkeypatch):
    from kernelqd.evaluators.host.device_lock import device_lock

    (folder / "writer.lock").touch()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("fcntl.flock", Mock(side_effect=OSError(errno.ENOLCK, "No locks available")))
    with pytest.raises(RunError, match=r"Cannot lock .*No locks.*TMPDIR"), device_lock(Mock(gpu=Mock(uuid="1"))):
        pass
    assert cli("inspect", folder).status == 0
