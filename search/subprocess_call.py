"""Doing the API's work in a new process.

A search tunes the allocator, starts threads, Hydra and Ray, and expects PyTorch's defaults. None of that may touch, or
depend on, the user's own process.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..conf import RunError, UsageError
from .errors import explained
from .heartbeat import Heartbeat

T = TypeVar("T")
Say = Callable[[str], None]

LONGEST_STOP = 5.0  # Seconds.


@dataclass(frozen=True)
class Reporter:
    """How the work tells its caller something. A stage is said again for as long as nothing else is."""

    note: Say
    stage: Say


def call_in_subprocess(work: Callable[..., T], *arguments: Any, say: Say, threads: int) -> T:
    """`work(reporter, *arguments)`, which ends when this process does. Ctrl-C interrupts both.

    Whatever else goes wrong, here or there, is raised as a UsageError or a RunError.
    """
    try:
        with Heartbeat(say, "Loading PyTorch") as heartbeat:
            kind, value = _call(pickle.dumps((work, arguments)), say, heartbeat, threads)
    except RunError:
        raise
    except Exception as error:
        raise explained(error) from error
    if kind == "raise":
        raise value
    return value


def _call(request: bytes, say: Say, heartbeat: Heartbeat, threads: int) -> tuple[str, Any]:
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True) as child:
        assert child.stdin and child.stdout
        try:
            with contextlib.suppress(BrokenPipeError):  # It has ended, and reading will say how.
                child.stdin.write(request)
                child.stdin.flush()
            while (message := pickle.load(child.stdout))[0] in ("note", "stage"):
                if message[0] == "stage":
                    heartbeat.stage(message[1])
                heartbeat.postpone()
                say(message[1])
            return message
        except (EOFError, pickle.UnpicklingError):
            pass
        finally:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
    status = child.returncode
    how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
    raise RunError(f"The search's process {how}.")


def _for_the_caller(error: BaseException) -> UsageError | RunError:
    """Of exactly these types, which any process can unpickle."""
    told = explained(error)
    plain = (UsageError if isinstance(told, UsageError) else RunError)(str(told))
    if told is not error:
        plain.add_note("".join(["In the search's process:\n", *traceback.format_exception(error)]).rstrip())
    return plain


def _serve() -> None:
    line, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # A task may print.

    def send(kind: str, value: Any) -> None:
        message = pickle.dumps((kind, value))
        with lock:
            line.write(message)
            line.flush()

    def stop_with_the_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(LONGEST_STOP, os._exit, [1]).start()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            work, arguments = pickle.load(sys.stdin.buffer)
            threading.Thread(target=stop_with_the_parent, daemon=True).start()
            result = work(Reporter(lambda text: send("note", text), lambda text: send("stage", text)), *arguments)
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            send("return", result)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it is raised again in the caller's process
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            send("raise", _for_the_caller(error))
    os._exit(0)  # A thread inside PyTorch or a request cannot be joined.


if __name__ == "__main__":
    _serve()
