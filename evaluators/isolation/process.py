"""One child, as the evaluator sees it: suspended except while it works on a request, and watched meanwhile."""

import contextlib
import ctypes
import itertools
import json
import math
import os
import pickle
import select
import shutil
import signal
import socket
import stat
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..protocol.errors import Killed, Refusal
from .channel import HEADER, framed
from .sandbox import MAX_FILE_BYTES
from .worker_pool import WorkerPool

MAX_MESSAGE_BYTES = 16 << 20
MAX_SCRATCH_FILES = 2000
WATCH_EVERY = 0.1  # Seconds. Longer than a timed batch, so that watching does not disturb one.
STALL = 2.0  # Seconds. If this process is held up for longer, as by Ctrl-Z, that is not charged to the child.

_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Limits:
    memory: int  # Resident bytes. An address-space limit would be simpler, but CUDA cannot live under one.
    seconds: float = math.inf  # Of running time, over all requests.
    seconds_name: str = "the limit"
    threads: int = 64 + 4 * (os.cpu_count() or 1)


class Process:
    """Raises Refusal when the child dies, sends something that is no JSON or passes a limit."""

    def __init__(self, pool: WorkerPool, limits: Limits, folders: Sequence[Path] = ()) -> None:
        """What it writes in `folders` counts against its limit, as its scratch folder does."""
        self._pool, self.limits, self._folders = pool, limits, folders
        self._given = list(_file_sizes(*folders))  # What it finds there does not.
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        self._unread = bytearray()
        self._spent = self._watched = 0.0
        self._exit_code: int | None = None
        with theirs:
            self.pid, self.scratch = pool.fork(theirs.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, message: object) -> None:
        """Leave a message for the child, and let it run."""
        data = memoryview(framed(pickle.dumps(message)))
        self._started = time.perf_counter()
        while data:
            with contextlib.suppress(BlockingIOError):
                try:
                    data = data[self._socket.send(data) :]
                except ConnectionError:
                    raise self._death() from None
            self.resume()
            if data:
                self._wait(select.POLLOUT)

    def receive(self) -> tuple[Any, float]:
        """The child's answer, and the seconds since `send` by this process's clock. Suspends the child."""
        (size,) = HEADER.unpack(self._take(HEADER.size))
        body = self._take(size) if size <= MAX_MESSAGE_BYTES else b""
        seconds = time.perf_counter() - self._started
        self.suspend()
        self._spent += seconds
        self._started = time.perf_counter()
        if self._spent - self._watched > WATCH_EVERY or self._spent > self.limits.seconds:
            self._watch()
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(body), seconds
        raise Refusal("rejected", "The kernel wrote to the evaluator's own channel.")

    def reset_time_limit(self) -> None:
        self._spent = self._watched = 0.0

    @contextlib.contextmanager
    def time_limit(self, seconds: float, name: str) -> Generator[None]:
        """In the place of its own, which starts anew afterwards."""
        own, self.limits = self.limits, replace(self.limits, seconds=seconds, seconds_name=name)
        self.reset_time_limit()
        try:
            yield
        finally:
            self.limits = own
            self.reset_time_limit()

    @property
    def has_answered(self) -> bool:
        return self._poll(select.POLLIN, 0)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def suspend(self) -> None:
        self._signal(signal.SIGSTOP)
        deadline = time.perf_counter() + 1
        while _status(self.pid).get("State", "T")[0] in "RS" and time.perf_counter() < deadline:
            os.sched_yield()

    def read_memory(self, address: int, target: int, size: int) -> None:
        """Copy from the suspended child, which thus has no say in what is read. Raises OSError."""
        while size:
            local, remote = (ctypes.c_size_t * 2)(target, size), (ctypes.c_size_t * 2)(address, size)
            one, none = ctypes.c_ulong(1), ctypes.c_ulong(0)
            if (done := _libc.process_vm_readv(self.pid, local, one, remote, one, none)) <= 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            address, target, size = address + done, target + done, size - done

    def cores(self) -> set[int]:
        """The cores that the child's threads may run on."""
        cores: set[int] = set()
        for thread in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                cores |= os.sched_getaffinity(int(thread.name))
        return cores

    def close(self) -> int:
        if self._exit_code is None:
            self._exit_code = -signal.SIGKILL
            self._socket.close()
            self._exit_code = self._pool.kill(self.pid)
            shutil.rmtree(self.scratch, ignore_errors=True)
        return self._exit_code

    def _take(self, size: int) -> bytes:
        while len(self._unread) < size:
            self._wait(select.POLLIN)
            try:
                data = self._socket.recv(1 << 16)
            except ConnectionError:
                data = b""
            if not data:
                raise self._death()
            self._unread += data
            if time.perf_counter() - self._started + self._spent - self._watched > 2 * WATCH_EVERY:
                self._watch()  # A child that trickles bytes never lets the wait run out.
        taken, self._unread = bytes(self._unread[:size]), self._unread[size:]
        return taken

    def _wait(self, event: int) -> None:
        while not self._poll(event, WATCH_EVERY):
            self._watch()

    def _poll(self, event: int, seconds: float) -> bool:
        poll = select.poll()
        poll.register(self._socket, event)
        began, is_ready = time.perf_counter(), bool(poll.poll(1000 * seconds))
        if (overslept := time.perf_counter() - began - seconds) > STALL:
            self._spent -= overslept
        return is_ready

    def _watch(self) -> None:
        limits, statuses = (
            self.limits,
            list(map(_status, itertools.islice(_descendants(self.pid), self.limits.threads + 1))),
        )
        self._watched = self._spent + time.perf_counter() - self._started
        if self._watched > limits.seconds:
            raise Refusal("timeout", f"It ran for more than {limits.seconds_name}, {limits.seconds:.3g} s.")
        if sum(int(status.get("VmRSS", "0").split()[0]) for status in statuses) * 1024 > limits.memory:
            raise Refusal("runtime_error", f"It used more than the limit of {limits.memory / 2**30:.3g} GiB of memory.")
        if sum(int(status.get("Threads", "1")) for status in statuses) > limits.threads:
            raise Refusal("rejected", f"It started more than the limit of {limits.threads} threads.")
        written = -sum(self._given)
        for count, size in enumerate(_file_sizes(self.scratch, *self._folders), -len(self._given)):
            written += size
            if count >= MAX_SCRATCH_FILES or written >= MAX_FILE_BYTES:
                raise Refusal("rejected", "It wrote more than the limit of 256 MiB or 2,000 files.")

    def _signal(self, number: int) -> None:
        if self._exit_code is None:
            with contextlib.suppress(ProcessLookupError):  # It has not yet made its group, or it has died.
                os.killpg(self.pid, number)

    def _death(self) -> Refusal:
        output = self._last_output()
        code = self.close()
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
        refusal = Killed if -code in (signal.SIGKILL, signal.SIGTERM) else Refusal
        return refusal("runtime_error", f"Its process {how}." + (f" Its last output:\n{output}" if output else ""))

    def _last_output(self) -> str:
        # The child owns this file, and may have put a link to a secret or an endless pipe in its place.
        with contextlib.suppress(OSError):
            handle = os.open(self.scratch / "output", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with os.fdopen(handle, "rb") as file:
                if stat.S_ISREG((facts := os.fstat(handle)).st_mode):
                    file.seek(max(0, facts.st_size - 1000))
                    return file.read(1000).decode(errors="replace").strip()
        return ""


def _status(pid: int) -> dict[str, str]:
    with contextlib.suppress(OSError):
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n")
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    return {}


def _descendants(pid: int) -> Iterator[int]:
    """A process, and all below it."""
    pids = [pid]
    for parent in pids:
        yield parent
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{parent}/task").glob("*/children"):
                pids += map(int, children.read_text().split())


def _file_sizes(*tops: Path) -> Iterator[int]:
    for parent, folders, files in itertools.chain.from_iterable(map(os.walk, tops)):
        for name in folders + files:
            with contextlib.suppress(OSError):
                yield Path(parent, name).lstat().st_size
