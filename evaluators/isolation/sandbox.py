"""Confining the calling process with Linux's own means: Landlock, seccomp, capabilities and resource limits.

None of them needs privileges or namespaces, so they also work inside containers. Enter `confining` while the
process has one thread.
"""

import contextlib
import ctypes
import errno
import functools
import os
import resource
import signal
import site
import struct
import sys
import sysconfig
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

MAX_FILE_BYTES = 256 << 20

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38

_LANDLOCK_CREATE, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT = 444, 445, 446  # The same on every architecture.
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_SYSTEM = (
    *("/usr", "/lib", "/lib32", "/lib64", "/bin", "/sbin", "/nix/store", "/etc/ld.so.cache", "/etc/alternatives"),
    *("/proc/self", "/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system", "/sys/kernel/mm"),
    *("/dev/zero", "/dev/urandom"),
)

_DENIED_CALLS = (
    "socket socketpair io_uring_setup "  # The network, and local services.
    "ptrace process_vm_readv process_vm_writev process_madvise pidfd_open pidfd_getfd pidfd_send_signal tkill "
    "setpriority ioprio_set sched_setscheduler sched_setparam sched_setattr migrate_pages move_pages "
    "setsid setpgid unshare setns "  # Leaving the process group, by which it is suspended and ended.
    "timer_create mq_open "  # Both can deliver the SIGCONT that would wake a suspended process.
    "memfd_create memfd_secret shmget shmat msgget semget "  # Memory that is not counted, or outlives it.
    "add_key request_key keyctl bpf perf_event_open userfaultfd "
    "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat truncate utime utimes utimensat futimesat "
    "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr"  # Changes that Landlock does not see.
).split()
_ALLOW, _ERRNO, _ALL_THREADS = 0x7FFF0000, 0x00050000, 4
_NOT_EQUAL, _MASKED_EQUAL = 1, 7
_CLONE_THREAD, _INT = 0x10000, 0xFFFFFFFF
_OWNER_FCNTLS = (8, 10, 15)  # F_SETOWN, F_SETSIG, F_SETOWN_EX
_OWNER_IOCTLS = (0x8901, 0x8902)  # FIOSETOWN, SIOCSPGRP


class _Comparison(ctypes.Structure):
    _fields_ = (("argument", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64))


def missing_protections() -> list[str]:
    """A sentence for each protection that this machine cannot give."""
    missing = []
    if _landlock_version() < 1:
        missing.append(
            "File protection is off: candidates can read and write whatever you can. It needs Landlock (Linux 5.13)."
        )
    if _seccomp() is None:
        missing.append("Network, signal and process protection is off. It needs libseccomp (apt install libseccomp2).")
    return missing


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


@dataclass(frozen=True)
class Policy:
    """Beside programs and libraries, a process reads only `readable`, and it writes only `writable`."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    may_spawn: bool
    has_driver: bool = False


@contextlib.contextmanager
def confining(policy: Policy) -> Generator[None]:
    """From the end of this block on, the process is held to `policy`.

    A GPU's driver opens sockets and shared memory, and starts threads, as it starts. So it starts inside the block,
    where files but those in /dev/shm are already restricted, which its threads inherit. System calls are then
    restricted for all threads.
    """
    seccomp = _seccomp()
    readable = [*map(Path, _SYSTEM), *_python_folders(), *policy.readable]
    Path("/proc/self/oom_score_adj").write_text("1000")
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _check(_libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl")
    _restrict_files([*policy.writable, Path("/dev/shm")] if policy.has_driver else policy.writable, readable)
    _check(_libc.capset(struct.pack("Ii", 0x20080522, 0), bytes(24)), "capset")  # Matters when run as root.
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # So that orphans stay below it, where they are counted.
    yield
    if policy.has_driver:
        _restrict_files(policy.writable, readable)
    if seccomp:
        _restrict_calls(seccomp, policy.may_spawn, policy.has_driver)


def _python_folders() -> list[Path]:
    """The installed packages and their libraries, but not a project folder that happens to be on the path."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), sys.executable]
    # PYTHONPATH and .pth files can lead to another site-packages, or to the checkout of a package that is in use.
    folders += [entry for entry in sys.path if any(Path(entry).glob("*.dist-info"))]
    packages = [vars(module) for name, module in list(sys.modules.items()) if module and "." not in name]
    folders += [folder for package in packages if package.get("__file__") for folder in package.get("__path__", ())]
    return [*map(Path, folders), Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib")]


def _landlock_version() -> int:
    return _libc.syscall(_LANDLOCK_CREATE, None, 0, 1)


def _restrict_files(writable: Iterable[Path], readable: list[Path]) -> None:
    if (version := _landlock_version()) < 1:
        return
    everything = (1 << {1: 13, 2: 14}.get(version, 15)) - 1
    handled = struct.pack("Q", everything)
    ruleset = _check(_libc.syscall(_LANDLOCK_CREATE, handled, ctypes.c_size_t(8), 0), "landlock_create_ruleset")
    rules = [(path, _EXECUTE | _READ_FILE | _READ_DIR) for path in readable]
    for path, access in [*rules, *((path, everything) for path in (*writable, Path("/dev/null")))]:
        if path.exists():
            if not path.is_dir():
                access &= _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
            handle = os.open(path, os.O_PATH)
            rule = struct.pack("=Qi", access, handle)
            _check(_libc.syscall(_LANDLOCK_ADD_RULE, ruleset, 1, rule, 0), "landlock_add_rule")
            os.close(handle)
    _check(_libc.syscall(_LANDLOCK_RESTRICT, ruleset, 0), "landlock_restrict_self")
    os.close(ruleset)


@functools.cache
def _seccomp() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libseccomp.so.2")
    except OSError:
        return None
    library.seccomp_init.restype = ctypes.c_void_p
    return library


def _restrict_calls(seccomp: ctypes.CDLL, may_spawn: bool, has_driver: bool) -> None:
    context = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(_ALLOW)))
    _check(seccomp.seccomp_attr_set(context, _ALL_THREADS, 1), "seccomp_attr_set")

    def deny(name: str, *when: _Comparison, error: int = errno.EPERM) -> None:
        if (number := seccomp.seccomp_syscall_resolve_name(name.encode())) >= 0:  # Else this CPU has no such call.
            conditions = (_Comparison * len(when))(*when)
            _check(seccomp.seccomp_rule_add_array(context, _ERRNO | error, number, len(when), conditions), name)

    for name in _DENIED_CALLS:
        # A linker marks its output executable, and NVIDIA's driver makes memory files.
        if not (may_spawn and "chmod" in name) and not (has_driver and name == "memfd_create"):
            deny(name)
    for name in ("kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):
        deny(name, _Comparison(0, _NOT_EQUAL, os.getpid()))
    for name, commands in (("fcntl", _OWNER_FCNTLS), ("ioctl", _OWNER_IOCTLS)):
        for command in commands:
            deny(name, _Comparison(1, _MASKED_EQUAL, _INT, command))
    deny("prlimit64", _Comparison(0, _NOT_EQUAL, 0))
    for option in (_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER):
        deny("prctl", _Comparison(0, _MASKED_EQUAL, _INT, option))
    if not may_spawn:
        for name in ("fork", "vfork", "execve", "execveat"):
            deny(name)
        deny("clone", _Comparison(0, _MASKED_EQUAL, _CLONE_THREAD, 0))
        deny("clone3", error=errno.ENOSYS)  # Its flags cannot be filtered; the C library then uses clone.
    _check(seccomp.seccomp_load(context), "seccomp_load")


def _check(result: int, what: str) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{what} failed while confining the process")
    return result
