"""The evaluator's end of the fork server."""

import contextlib
import ctypes
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from pathlib import Path

from ...conf import RunError
from ...runtime.compiler import Unit, build

# The only variables that reach a candidate. None of them holds a secret.
_INHERITED = (
    *("PATH", "HOME", "USER", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE"),
    *("CXX", "CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "ATEN_CPU_CAPABILITY"),
    *("CC", "CUDA_HOME", "CUDA_PATH", "CUDA_DEVICE_ORDER", "ROCM_PATH", "TRITON_PTXAS_PATH", "TRITON_LIBCUDA_PATH"),
)

# The same for every process that is timed on the CPU.
ALLOCATOR = Unit(Path(__file__).with_name("allocator.cpp").read_text())
CONDITIONS = {
    # Freed memory stays with the process. With glibc's moving thresholds the same call can take four times longer.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    # Each thread keeps its core. Threads that wake on one core wait for each other for whole time slices.
    "OMP_PROC_BIND": "spread",
}


def harmless_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


def keep_freed_memory() -> None:
    """For this process too, whose comparisons would otherwise spend most of their time on page faults."""
    if tune := getattr(ctypes.CDLL(None), "mallopt", None):
        tune(-3, 32 << 20)  # M_MMAP_THRESHOLD, at its largest.
        tune(-1, 256 << 20)  # M_TRIM_THRESHOLD
        tune(-2, 64 << 20)  # M_TOP_PAD, which also keeps a thread's spare heap.


class Nursery:
    """Starts and ends children, from any thread."""

    def __init__(self, threads: int, gpus: str | None = None, launcher: Sequence[str] = ()) -> None:
        """`gpus` is CUDA_VISIBLE_DEVICES, for children whose kernels are for a GPU. They run under `launcher`."""
        self.root = Path(tempfile.mkdtemp(prefix="kernelqd-"))
        self._lock = threading.Lock()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, (self.root / "output").open("wb") as log, contextlib.ExitStack() as stack:
            # NumPy would start threads, and a sandbox covers only the calling one.
            handles, conditions = [theirs.fileno()], {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
            if gpus is None:
                handles.append(stack.enter_context(build(ALLOCATOR).open("rb")).fileno())
                conditions |= CONDITIONS | {"LD_PRELOAD": f"/proc/self/fd/{handles[1]}"}  # A path may hold spaces.
            else:
                conditions["CUDA_VISIBLE_DEVICES"] = gpus
            self._server = subprocess.Popen(
                # -P keeps the working folder off the path, where a user's file could shadow a module.
                [*launcher, sys.executable, "-P", "-m", f"{__package__}.fork_server", str(theirs.fileno()), self.root],
                env=harmless_environment() | conditions,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=handles,
                start_new_session=True,  # Ctrl-C is the driver's to handle.
            )

    def fork(self, line: int, arena: int) -> tuple[int, Path]:
        """A new child's process id and scratch folder."""
        with self._reaching_server():
            scratch = Path(tempfile.mkdtemp(dir=self.root))
            return self._ask("fork", str(scratch), [line, arena]), scratch

    def end(self, pid: int) -> int:
        """Kill a child with its process group. Gives its exit code, or minus the signal that ended it."""
        with self._reaching_server():
            return self._ask("end", pid)

    def close(self, patience: float = 1) -> None:
        """End every child. Any thread that waits for one gets a RunError."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        try:
            self._server.wait(timeout=patience)
        except subprocess.TimeoutExpired:  # It is still importing.
            self._server.kill()
            self._server.wait()
        self._control.close()
        shutil.rmtree(self.root, ignore_errors=True)

    def _ask(self, command: str, argument: object, handles: Sequence[int] = ()) -> int:
        socket.send_fds(self._control, [json.dumps([command, argument]).encode()], handles)
        return json.loads(self._control.recv(64))

    @contextlib.contextmanager
    def _reaching_server(self) -> Generator[None]:
        try:
            with self._lock:
                yield
        except (OSError, ValueError) as error:
            log = self.root / "output"
            said = log.read_text(errors="replace")[-1000:] if log.exists() else ""
            raise RunError(f"The process that starts candidates has ended ({error}). {said}".strip()) from None
