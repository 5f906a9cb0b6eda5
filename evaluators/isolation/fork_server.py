"""A process that has imported PyTorch and does nothing but fork: a child starts in milliseconds, not seconds.

It starts with no keys in its environment and never learns any, so its children have none in their memory. It
runs no OpenMP region, after which a forked child would hang. When the evaluator goes, it ends every child.
"""

import contextlib
import gc
import json
import os
import shutil
import signal
import socket
import sys
import traceback
from pathlib import Path
from typing import NoReturn

from ...tasks.task import settle_libraries
from .. import worker
from .channel import Channel
from .sandbox import die_with_parent


def serve(control: socket.socket, root: Path) -> None:
    children: set[int] = set()
    settle_libraries()
    gc.freeze()  # Or each child's first collection would copy every page that holds an object.
    try:
        while True:
            message, handles, _, _ = socket.recv_fds(control, 4096, 2)
            if not message:
                return
            command, argument = json.loads(message)
            if command == "fork":
                children.add(answer := os.fork() or _become_child(control, Path(argument), *handles))
                for handle in handles:
                    os.close(handle)
            else:
                children.remove(argument)
                answer = _end(argument)
            control.send(json.dumps(answer).encode())
    except ConnectionError:
        return
    finally:
        for child in children:
            _end(child)
        shutil.rmtree(root, ignore_errors=True)


def _end(child: int) -> int:
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError):
            kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _become_child(control: socket.socket, scratch: Path, line: int, arena: int) -> NoReturn:
    try:
        control.close()
        os.setpgid(0, 0)
        die_with_parent()
        os.chdir(scratch)
        log = os.open(scratch / "output", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for stream in (1, 2):
            os.dup2(log, stream)
        worker.serve(Channel(socket.socket(fileno=line)), arena, scratch)
    except BaseException:  # noqa: BLE001 - whatever happens, a child must not return into the server's loop
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    if os.environ.get("LD_PRELOAD", "").startswith("/proc/self/fd/"):  # Compilers do without the allocator.
        os.close(int(Path(os.environ.pop("LD_PRELOAD")).name))
    serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]))
    os._exit(0)
