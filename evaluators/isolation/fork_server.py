"""A process that has imported PyTorch and does nothing but fork: a worker starts in milliseconds, not seconds.

It starts with no keys in its environment and never learns any, so its children have none in their memory. It
runs no OpenMP region, after which a forked child would hang. When the evaluator goes, it ends every child.
"""

import contextlib
import gc
import os
import pickle
import shutil
import signal
import socket
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from .sandbox import die_with_parent

WorkerMain = Callable[[socket.socket, Path], None]  # Takes its connection to the evaluator, and its scratch folder.


@dataclass(frozen=True)
class Fork:
    """Comes with the worker's end of a socket. The answer is its process id."""

    scratch: Path


@dataclass(frozen=True)
class Kill:
    """The answer is the worker's exit code."""

    pid: int


def serve(control: socket.socket, root: Path, worker_main: WorkerMain) -> None:
    if os.environ.get("LD_PRELOAD", "").startswith("/proc/self/fd/"):  # Compilers do without the allocator.
        os.close(int(Path(os.environ.pop("LD_PRELOAD")).name))
    children: set[int] = set()
    gc.freeze()  # Or each child's first collection would copy every page that holds an object.
    try:
        while True:
            message, handles, _, _ = socket.recv_fds(control, 8192, 1)
            if not message:
                return
            request = pickle.loads(message)
            if isinstance(request, Fork):
                children.add(answer := os.fork() or _become_worker(control, request.scratch, handles[0], worker_main))
                os.close(handles[0])
            else:
                children.remove(request.pid)
                answer = _kill(request.pid)
            control.send(str(answer).encode())
    except ConnectionError:
        return
    finally:
        for child in children:
            _kill(child)
        shutil.rmtree(root, ignore_errors=True)


def _kill(child: int) -> int:
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError):
            kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _become_worker(control: socket.socket, scratch: Path, connection: int, worker_main: WorkerMain) -> NoReturn:
    try:
        control.close()
        os.setpgid(0, 0)
        die_with_parent()
        os.chdir(scratch)
        log = os.open(scratch / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for stream in (1, 2):
            os.dup2(log, stream)
        worker_main(socket.socket(fileno=connection), scratch)
    except BaseException:  # noqa: BLE001 - whatever happens, a child must not return into the server's loop
        traceback.print_exc()
    finally:
        os._exit(1)
