"""Compiling C++ for this CPU, through a cache that several processes can share."""

import atexit
import contextlib
import errno
import functools
import hashlib
import json
import math
import os
import platform
import random
import re
import shlex
import shutil
import subprocess
import tempfile
import time
import warnings
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

INCLUDE = Path(__file__).with_name("include")
INSTALL_HINT = (
    "Install g++ 9 or newer (Debian, Ubuntu: apt install g++; Fedora: dnf install gcc-c++; "
    "conda: conda install cxx-compiler), or set CXX to a C++17 compiler with OpenMP."
)

CACHE_GB = 2.0  # Unless KERNELQD_CACHE_GB says otherwise.
FILLED = 0.9  # Of the limit, which eviction leaves. The rest is for what is written until the next,
EVICT_EVERY = 0.02  # and that comes, on average, after this much of the limit.
IN_USE_SECONDS = 300  # For this long after its last use, a process may be about to open an entry.
_BLOCK = 4096
# KERNELQD_CACHE may name a folder that holds other things too, and those are never touched.
_ENTRY = re.compile(r"[0-9a-f]{32}\.(so|cuda|jit\.zip|facts-\d+\.json)|tmp\w{8}\.partial|modules/\w+_[0-9a-f]{12}")


class BuildError(RuntimeError):
    """The source does not compile, or there is no compiler."""


class CompilerKilled(BuildError):
    """A signal ended the compiler, so the source may be sound."""


@dataclass(frozen=True)
class Unit:
    """One C++ source with its macros."""

    source: str
    defines: tuple[tuple[str, str], ...] = ()

    @property
    def key(self) -> str:
        """Changes with all that the binary depends on: source, macros, headers, compiler, flags and CPU."""
        return hashlib.sha256(json.dumps([self.source, self.defines, _toolchain()]).encode()).hexdigest()[:32]


def as_macros(defines: Mapping[str, object] | None) -> tuple[tuple[str, str], ...]:
    values = {name: int(value) if isinstance(value, bool) else value for name, value in (defines or {}).items()}
    return tuple(sorted((name, str(value)) for name, value in values.items()))


def build(unit: Unit) -> Path:
    """The unit's shared library, compiled unless the cache has it."""
    if not is_cached(binary := cached(unit)):
        with tempfile.TemporaryDirectory(prefix="kernelqd-build-") as folder:
            publish(compile_in(Path(folder), unit).read_bytes(), binary)
    return binary


def cached(unit: Unit) -> Path:
    """Where the cache keeps the unit's library."""
    return cache_folder() / f"{unit.key}.so"


def publish(data: bytes, target: Path) -> None:
    """Write a file into the cache, where readers see all of it or none."""
    with _naming_the_cache(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        handle, partial = tempfile.mkstemp(dir=target.parent, suffix=".partial")
        try:
            with os.fdopen(handle, "wb") as file:
                file.write(data)
            Path(partial).replace(target)
        finally:
            Path(partial).unlink(missing_ok=True)
    # By chance, since processes share no count of what they have written, and listing a full cache takes a second.
    if random.SystemRandom().random() * EVICT_EVERY * cache_limit() < _on_disk(len(data)):
        evict()


def publish_module(name: str, files: Mapping[str, bytes]) -> Path:
    """The folder of a package whose `name` ends in a digest of its files. It stays while this process lives."""
    with _naming_the_cache(folder := cache_folder() / "modules" / name):
        while True:
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.ExitStack() as stack:
                if stack.enter_context(_locked(folder, "LOCK_SH")):
                    atexit.register(stack.pop_all().close)
                    break
            time.sleep(0.05)  # It is being evicted.
    for path, data in files.items():
        if not (folder / path).exists():
            publish(data, folder / path)
    is_cached(folder)
    return folder


def is_cached(file: Path) -> bool:
    """Asking counts as a use, so a file that is there stays for IN_USE_SECONDS at least."""
    with _locked(file, "LOCK_SH") as is_there, contextlib.suppress(OSError):  # It may be another user's.
        if is_there:
            os.utime(file)
    return is_there


def evict() -> None:
    """Delete the least recently used entries, until the cache is well within its limit or the rest is in use."""
    folder, entries = cache_folder(), []
    for path in (*folder.glob("*"), *folder.glob("modules/*")):
        with contextlib.suppress(OSError):  # Another process has deleted it.
            if _ENTRY.fullmatch(path.relative_to(folder).as_posix()) and not path.is_symlink():
                size = sum(
                    _on_disk(part.lstat().st_size) for part in (path, *(path.rglob("*") if path.is_dir() else ()))
                )
                entries.append((path.stat().st_mtime, size, path))
    excess = sum(size for _, size, _ in entries) - FILLED * cache_limit()
    for used, size, path in sorted(entries):
        if excess <= 0 or used > time.time() - IN_USE_SECONDS:
            return
        with _locked(path, "LOCK_EX") as is_ours, contextlib.suppress(OSError):
            if is_ours and path.stat().st_mtime == used:
                (shutil.rmtree if path.is_dir() else os.unlink)(path)
        if not path.exists():
            excess -= size


def cache_limit() -> float:
    """In bytes."""
    given = os.environ.get("KERNELQD_CACHE_GB") or CACHE_GB
    with contextlib.suppress(ValueError):
        if float(given) > 0:
            return float(given) * 2**30
    warnings.warn(f"KERNELQD_CACHE_GB must be a number above zero, not {given!r}. It is {CACHE_GB:g}.", stacklevel=1)
    return CACHE_GB * 2**30


def _on_disk(size: int) -> int:
    return _BLOCK * math.ceil(size / _BLOCK)


@contextlib.contextmanager
def _locked(entry: Path, kind: str) -> Generator[bool]:
    """Whether it exists, and no other process's lock is in the way. With no flock, IN_USE_SECONDS alone protects it."""
    with contextlib.ExitStack() as stack:
        is_free = True
        try:
            import fcntl

            stack.callback(os.close, handle := os.open(entry, os.O_RDONLY))
            fcntl.flock(handle, getattr(fcntl, kind) | fcntl.LOCK_NB)
        except (BlockingIOError, FileNotFoundError):
            is_free = False
        except (ImportError, OSError):
            pass
        yield is_free and entry.exists()


@contextlib.contextmanager
def _naming_the_cache(target: Path) -> Generator[None]:
    """A failed write names no file."""
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror} in the kernel cache, which KERNELQD_CACHE can move"
        raise OSError(error.errno, cause, str(target)) from None


def compile_in(folder: Path, unit: Unit, *options: str) -> Path:
    """Compile in `folder`, writing nowhere else, and return the library."""
    command = [*find_compiler(), *flags(), *options, f"-I{INCLUDE}", *(f"-D{n}={value}" for n, value in unit.defines)]
    source = folder / "kernel.cpp"
    source.write_text(unit.source + "\n", encoding="utf-8")
    names = exported_names(run([*command, "-E", source.name], folder))
    bindings = [
        *(f"#undef {name}" for name, _ in unit.defines),
        '#include "bind.h"',
        *(f"KERNELQD_BIND({name})" for name in names),
    ]
    source.write_text("\n".join([unit.source, "", *bindings, ""]), encoding="utf-8")
    link = ["-shared", "-Wl,-Bsymbolic,--as-needed"] if platform.system() == "Linux" else ["-shared"]
    run([*command, *link, source.name, "-o", "kernel.so"], folder)
    return folder / "kernel.so"


def exported_names(preprocessed: str) -> list[str]:
    """The `extern "C"` functions that kernel.cpp itself defines, read from the preprocessor's output."""
    pieces = re.split(r'^# \d+ "(.*)".*$', preprocessed, flags=re.MULTILINE)
    own = "".join(text for file, text in zip(pieces[1::2], pieces[2::2], strict=True) if file == "kernel.cpp")
    own = re.sub(r"^\s*#.*$", "", own, flags=re.MULTILINE)
    tokens = re.findall(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\\n])'|\w+|[(){};=]""", own)
    names: list[str] = []
    scopes: list[bool] = []  # For each open bracket, whether it is an extern "C" block.
    head: list[str] = []  # The declaration so far, without what stands in its parentheses.
    for token in tokens:
        at_top = all(scopes)
        if token == "{" and at_top and head == ["extern", '"C"']:
            scopes.append(True)
            head = []
        elif token in "({":
            if at_top and token == "{" and (scopes or '"C"' in head) and not {"static", "="} & set(head):
                called = [head[i - 1] for i, word in enumerate(head) if word == "(" and i]
                names += [name for name in called if name not in ("__attribute__", "alignas")][:1]
            if at_top:
                head = [*head, token] if token == "(" else []
            scopes.append(False)
        elif token in ")}":
            del scopes[-1:]
        elif at_top:
            head = [] if token == ";" else [*head, token]
    return names


def find_compiler() -> list[str]:
    """The compiler's command. g++ comes first because its OpenMP library is the one that PyTorch uses."""
    chosen = shlex.split(os.environ.get("CXX", ""))
    for name in chosen[:1] or ["g++", "c++", "clang++"]:
        if path := shutil.which(name):
            return [path, *chosen[1:]]
    missing = f"CXX names {chosen[0]}, which was not found." if chosen else "No C++ compiler was found."
    raise BuildError(f"{missing} {INSTALL_HINT}")


def flags() -> list[str]:
    """Everything that makes code fast without changing its results: there is no -ffast-math."""
    x86 = platform.machine() in ("x86_64", "AMD64")
    host = ["-march=native", "-mprefer-vector-width=512"] if x86 else ["-mcpu=native"]
    maths = ["-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]
    return ["-std=c++17", "-O3", "-fPIC", "-fopenmp", "-pipe", "-fmax-errors=5", "-w", *host, *maths]


@functools.cache
def cpu_facts() -> dict[str, str]:
    """What identifies this CPU and its instruction set."""
    facts = {"machine": platform.machine()}
    wanted = ("model name", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
    if (info := Path("/proc/cpuinfo")).exists():
        for line in info.read_text().split("\n\n")[0].splitlines():
            name, _, value = line.partition(":")
            if name.strip() in wanted:
                facts[name.strip()] = value.strip()
    return facts


@functools.cache
def cache_folder() -> Path:
    """$KERNELQD_CACHE, else the user's cache folder; a temporary one where that cannot be written."""
    try:
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kernelqd"
        folder = Path(os.environ.get("KERNELQD_CACHE") or default).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except (OSError, RuntimeError) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            warnings.warn(f"The cache's disk is full, so a temporary folder is used: {error}", stacklevel=1)
    folder = Path(tempfile.mkdtemp(prefix="kernelqd-cache-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def _toolchain() -> str:
    compiler = find_compiler()
    program = Path(compiler[0]).resolve()
    identity = [str(program), program.stat().st_size, program.stat().st_mtime_ns, compiler[1:]]
    headers = [header.read_text(encoding="utf-8") for header in sorted(INCLUDE.glob("*.h"))]
    return hashlib.sha256(json.dumps([identity, flags(), cpu_facts(), headers]).encode()).hexdigest()


def run(command: list[str], folder: Path) -> str:
    environment = {**os.environ, "TMPDIR": str(folder), "LC_ALL": "C"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        message = done.stderr.replace(f"{INCLUDE}/", "").strip()
        is_killed = -done.returncode in (9, 15) or re.search("(Killed|Terminated) signal", message)  # As g++ says it.
        raise (CompilerKilled if is_killed else BuildError)(
            message or f"the compiler ended with status {done.returncode}"
        )
    return done.stdout
