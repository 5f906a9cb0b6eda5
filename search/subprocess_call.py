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
from collections.abc import Callable
from typing import Any, TypeVar

from ..conf import RunError, UsageError

T = TypeVar("T")
Say = Callable[[str], None]

LONGEST_STOP = 5.0  # Seconds.


def call_in_subprocess(work: Callable[..., T], *arguments: Any, say: Say, threads: int) -> T:
    """`work(say, *arguments)`, which ends when this process does. Ctrl-C interrupts both."""
    command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment, start_new_session=True) as child:
        assert child.stdin and child.stdout
        try:
            pickle.dump((work, arguments), child.stdin)
            child.stdin.flush()
            while (message := pickle.load(child.stdout))[0] == "say":
                say(message[1])
        except (EOFError, BrokenPipeError):
            raise RunError(f"The search's process ended with status {child.wait()}.") from None
        finally:
            with contextlib.suppress(BrokenPipeError):
                child.stdin.close()
    if message[0] == "raise":
        raise message[1]
    return message[1]


def _serve() -> None:
    line, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # A task may print.

    def send(kind: str, value: Any) -> None:
        with lock:
            pickle.dump((kind, value), line)
            line.flush()

    def stop_with_the_parent() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGINT)
        threading.Timer(LONGEST_STOP, os._exit, [1]).start()

    work, arguments = pickle.load(sys.stdin.buffer)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=stop_with_the_parent, daemon=True).start()
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            outcome = "return", work(lambda text: send("say", text), *arguments)
        except (UsageError, RunError, OSError) as error:
            outcome = "raise", error
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        send(*outcome)
    os._exit(0)  # A thread inside PyTorch or a request cannot be joined.


if __name__ == "__main__":
    _serve()
