"""Kills one run with SIGKILL at many random moments, resumes it each time, and checks that nothing stored is lost.

The model is a script. With --simulated the devices answer at once, so that many kills land inside a commit.
"""

import argparse
import contextlib
import ctypes
import os
import random
import re
import shlex
import signal
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import torch._dynamo  # noqa: F401 - each life is a fork of this process, and need not import it again
from kernelqd.archive import Store
from kernelqd.cli.main import run
from kernelqd.search import run as run_module
from simulated import Devices

# One reply that serves as a kernel, a diagnosis, new guidance and a plan. It logs being asked, and answering.
MODEL = r'''
import os, random, sys, time, uuid
name, log = uuid.uuid4().hex, os.open(sys.argv[1], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sys.stdin.read()
os.write(log, f"asked {name}\n".encode())
time.sleep(random.uniform(0, float(sys.argv[2])))
print(f"""```python
import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return x.softmax(-1) if "{name}" else None
```
BOTTLENECK: memory
SUGGESTION: read less
<pitfalls>Mind {name}.</pitfalls>
[{{"op": "insert", "title": "Idea", "intent": "Do less.", "difficulty": 1, "predicted": 2, "priority": 0.5}}]""")
os.write(log, f"answered {name}\n".encode())
'''
# What may never change or vanish once it is there.
KEPT = {
    "candidates": "SELECT id, digest, parents, genes FROM candidates",
    "evaluations": "SELECT id, candidate, result FROM evaluations",
    "settings": "SELECT id, parent, params, result FROM settings",
    "replies": "SELECT id, reply, usd FROM calls WHERE reply NOTNULL",
    "strategies": "SELECT id, parent, author FROM strategies",
    "prompts": "SELECT id, sections FROM prompts",
}
_PR_SET_CHILD_SUBREAPER = 36


def stored(folder: Path) -> dict[str, set[tuple]]:
    if not (folder / "store.sqlite").exists():
        return {name: set() for name in KEPT}
    with Store.open(folder), contextlib.closing(sqlite3.connect(folder / "store.sqlite", timeout=30)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return {name: set(db.execute(query)) for name, query in KEPT.items()}


def begin(words: list[str], log: Path) -> int:
    log.write_text("")
    if child := os.fork():
        return child
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.stdout.reconfigure(line_buffering=True)
    os._exit(run(words))


def orphans(seconds: float = 10) -> list[str]:
    """All that the killed run leaves behind become this process's children."""
    deadline = time.monotonic() + seconds
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0] or time.sleep(0.02) or time.monotonic() < deadline:
            pass
    return [pid for file in Path("/proc/self/task").glob("*/children") for pid in file.read_text().split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--simulated", action="store_true")
    parser.add_argument("overrides", nargs="*", help="such as cluster=ray")
    args, rng = parser.parse_args(), random.Random(0)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    devices = mock.patch.object(run_module, "open_cluster", Devices) if args.simulated else contextlib.nullcontext()
    with tempfile.TemporaryDirectory(dir=".") as scratch, devices:
        folder, log, asked = (Path(scratch, name).absolute() for name in ("run", "log", "asked"))
        model = shlex.join([sys.executable, "-ISc", MODEL, str(asked), "0" if args.simulated else "1"])
        first = ["search", "task=softmax", "sizes.rows=64", "sizes.cols=256", f"run_dir={folder}", *args.overrides]
        first += ["eval.baselines=[eager]", "memory.enabled=false", f"llm.command={model}", "llm.price=[3,15]"]
        first += ["budget.evaluations=1000000", "budget.calls=1000000"]
        known, moments, start_up = stored(folder), Counter(), 3.0
        for _ in range(args.kills):
            began = time.monotonic()
            child = begin(["resume", str(folder)] if (folder / "store.sqlite").exists() else first, log)
            if rng.random() < 0.2:
                time.sleep(rng.uniform(0, start_up))
            else:
                while "Searching" not in log.read_text():
                    assert not os.waitpid(child, os.WNOHANG)[0], log.read_text()
                    time.sleep(0.01)
                start_up = time.monotonic() - began
                while args.simulated and log.read_text().count("x eager") < 20:  # Its first rounds are slow.
                    time.sleep(0.01)
                time.sleep(rng.uniform(0, 0.5 if args.simulated else 4))
            os.kill(child, signal.SIGKILL)
            assert os.waitpid(child, 0)[1] == signal.SIGKILL, log.read_text()
            assert not orphans(), "processes were left behind"
            journal = folder / "store.sqlite-journal"
            is_in_commit = journal.exists() and any(journal.read_bytes()[:8])
            moments[
                "in a commit" if is_in_commit else "searching" if "Searching" in log.read_text() else "starting"
            ] += 1
            now = stored(folder)
            assert all(known[name] <= now[name] for name in KEPT), "something stored was lost or changed"
            shown = set(map(int, re.findall(r"^ *(\d+) [a-z_]+ ", log.read_text(), re.MULTILINE)))
            assert shown <= {candidate for _, candidate, _ in now["evaluations"]}, "something shown was not stored"
            known = now
        conclude(folder, log, asked, known)
        print(f"{args.kills} kills: " + ", ".join(f"{count} {moment}" for moment, count in moments.items()))


def conclude(folder: Path, log: Path, asked: Path, known: dict[str, set[tuple]]) -> None:
    """A last resume has no calls left to make, so it can only use what it has."""
    with Store.open(folder) as store:
        calls = store.transcript.spending().calls
    assert calls, "the run never got as far as its model: give it more kills"
    assert os.waitpid(begin(["resume", str(folder), f"budget.calls={calls}"], log), 0)[1] == 0, log.read_text()
    now, lines = stored(folder), Counter(line.split()[0] for line in asked.read_text().splitlines())
    assert all(known[name] <= now[name] for name in KEPT)
    with Store.open(folder) as store, contextlib.closing(sqlite3.connect(folder / "store.sqlite")) as db:
        assert not store.pending() and not store.transcript.unused()
        uses = Counter(candidate.genes["call"] for candidate in store.candidates() if "call" in candidate.genes)
        assert max(uses.values()) == 1, "a reply was used twice"
        first = db.execute("SELECT candidate FROM evaluations WHERE purpose IN ('search', 'duplicate')").fetchall()
        assert len(first) == len(set(first)) == store.count_candidates(), "an evaluation is missing or doubled"
        assert lines["asked"] <= store.transcript.spending().calls == calls, "a call was made and not recorded"
    print("Nothing stored was lost, and no process was left: " + ", ".join(f"{len(now[n])} {n}" for n in KEPT) + ".")
    late = lines["answered"] - len(now["replies"])
    print(f"Of {calls} calls, {calls - len(now['replies'])} were cut off by a kill; {late} had just been answered.")


if __name__ == "__main__":
    main()
