"""That nothing is silent for long, and what the API's subprocess raises."""

import contextlib
import errno
import io
import os
import sys
import threading

import pytest
from helpers import eventually
from kernelqd.cli import status
from kernelqd.conf import RunError, UsageError
from kernelqd.search import heartbeat
from kernelqd.search.subprocess_call import call_in_subprocess
from stand_in import UNLOWERED, StandIn


@pytest.fixture(autouse=True)
def short_silences(monkeypatch):
    monkeypatch.setattr(heartbeat, "LONGEST_SILENCE", 0.02)
    monkeypatch.setattr(status, "REDRAW_SECONDS", 0.02)


def test_a_stage_that_goes_on_is_repeated_on_stderr_and_the_json_stays_clean(cli, write, monkeypatch):
    class Slow(StandIn):
        def submit(self, job, find_duplicate=None):
            assert eventually(lambda: sys.stderr.getvalue().count("Checking and timing") > 1)
            return super().submit(job)

    monkeypatch.setattr("kernelqd.cli.check.open_cluster", Slow)
    outcome = cli("check", write("task.py", UNLOWERED), write("kernel.py", "ModelNew = 1"), "--json")
    assert (outcome.json["status"], " s)\n" in outcome.err, "\x1b" in outcome.err) == ("ok", True, False)
    assert "heartbeat" not in [thread.name for thread in threading.enumerate()]


def test_on_a_terminal_the_status_makes_way_for_output_and_leaves_no_trace(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    with contextlib.redirect_stdout(screen := Terminal()), contextlib.redirect_stderr(screen), status.shown("Waiting"):
        assert eventually(lambda: screen.getvalue().count("Waiting") > 1)
        print("half", end="")
        status.stage("Tracing")
        print(" a line")
        status.detail("far")
    assert "far" in screen.getvalue()
    assert [line.rpartition("\r\x1b[2K")[2] for line in screen.getvalue().split("\n")] == ["half a line", ""]


def run_there(code, say=print):
    """The work is `exec`, which the other process can import. It gets the reporter as `reporter`."""

    class Work:
        def __reduce__(self):
            return eval, (f"lambda reporter: exec({code!r}, {{'reporter': reporter}})",)

    return call_in_subprocess(Work(), say=say, threads=1)


def test_the_api_repeats_its_subprocess_s_stage(tmp_path):
    def say(text):
        if text.startswith("Tracing ("):
            (tmp_path / "heard").touch()

    wait = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'heard')!r}): time.sleep(0.01)"
    run_there(f"reporter.stage('Tracing')\nreporter.note('A note.')\n{wait}", say)


@pytest.mark.parametrize(
    ("code", "kind", "message"),
    [
        ("{}['key']", RunError, "KeyError: 'key'"),
        ("raise SystemExit('enough')", RunError, "SystemExit: enough"),
        (f"raise OSError({errno.ENOSPC}, 'No space', 'a file')", RunError, "disk is full.*a file"),
        ("import sqlite3\nraise sqlite3.OperationalError('locked')", RunError, "store cannot be used: locked"),
        ("import os\nos.kill(os.getpid(), 9)", RunError, "was killed"),
        ("import kernelqd.conf as c\nraise type('Local', (c.UsageError,), {})('bad')", UsageError, "bad"),
    ],
)
def test_the_apis_subprocess_raises_only_what_is_documented(code, kind, message):
    with pytest.raises(kind, match=message):
        run_there(code)


def test_so_does_a_subprocess_that_cannot_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", os.devnull)
    with pytest.raises(RunError, match="Permission denied"):
        run_there("pass")
