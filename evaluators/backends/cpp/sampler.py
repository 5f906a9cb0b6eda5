"""Inside a candidate's process: where in its libraries each OpenMP thread spends its time."""

import collections
import itertools
import random
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ....runtime import cpp
from ...protocol.profiles import Sample

SOURCE = Path(__file__).with_name("sampler.cpp").read_text(encoding="utf-8")  # The sandbox may hide it later.
TICK_MICROSECONDS = 251
TURN_SECONDS = 0.01  # For which one thread is sampled, or one call if that is longer.
DEPTH, MOST_SAMPLES = 16, 1 << 15

_OPENMP = re.compile(r"lib[gi]?omp")
# Code that stacks are followed through: the system's libraries and the cache's. PyTorch's has handwritten assembly.
_UNWOUND = re.compile(r"lib([gi]?omp\d*|c|m|mvec|pthread|stdc\+\+|gcc_s)[.-]|\[vdso|[0-9a-f]{32}\.so")


@dataclass(frozen=True)
class _Mapping:
    start: int
    end: int
    base: int  # Where its file starts.
    name: str


def sample(call: Callable[[], object], seconds: float, binaries: Mapping[Path, int]) -> list[Sample]:
    """`binaries` gives the unit of each library. The main thread takes turns with each of the others."""
    sampler = cpp(SOURCE, {"DEPTH": DEPTH})
    install, start, stop = sampler.install, sampler.start, sampler.stop
    mappings = [mapping for mapping in _executable_mappings() if _UNWOUND.match(mapping.name)]
    rows = torch.zeros(MOST_SAMPLES, DEPTH + 2, dtype=torch.int64)
    ranges = torch.tensor([(mapping.start, mapping.end) for mapping in mappings])
    threads = install(rows, len(rows), ranges, len(ranges))
    others = itertools.cycle(random.Random(0).sample(range(1, threads), threads - 1) or [0])
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for thread in (0, next(others)):
            start(thread, TICK_MICROSECONDS)
            try:
                turn_ends = time.perf_counter() + TURN_SECONDS
                call()
                while time.perf_counter() < turn_ends:
                    call()
            finally:
                stop()
    units = {binary.resolve().name: unit for binary, unit in binaries.items()}
    main, workers = list[Sample | None](), list[Sample | None]()
    for thread, is_parallel, *stack in rows[: stop()].tolist():
        (workers if thread else main).append(_locate(stack, not (thread or is_parallel), mappings, units))
    return _weighted(main, workers, threads if workers else 1)


def _executable_mappings() -> list[_Mapping]:
    mappings, bases = [], dict[str, int]()
    for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
        span, access, _, _, _, *path = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in span.split("-"))
        if path:
            base = bases.setdefault(path[0], start)
            if "x" in access:
                mappings.append(_Mapping(start, end, base, Path(path[0]).name))
    return mappings


def _locate(stack: list[int], is_serial: bool, mappings: Sequence[_Mapping], units: Mapping[str, int]) -> Sample | None:
    """None if it is not in or below a unit's code. The frames end with the parallel region, as a worker's do."""
    frames = [(m, address - m.base) for address in stack if address for m in mappings if m.start <= address < m.end]
    callees = list(itertools.takewhile(lambda frame: frame[0].name not in units, frames))
    if not (frames := frames[len(callees) :]):
        return None
    name = frames[0][0].name
    addresses = tuple(offset for _, offset in itertools.takewhile(lambda frame: frame[0].name == name, frames))
    place = "openmp" if callees and _OPENMP.match(callees[-1][0].name) else "library" if callees else "own"
    return Sample(units[name], addresses, place, is_serial, 0.0)


def _weighted(main: Sequence[Sample | None], workers: Sequence[Sample | None], threads: int) -> list[Sample]:
    """The main thread says how long the parallel regions last. For the part of it that workers lack, they wait."""
    shares = collections.defaultdict[Sample, float](float)
    for found in filter(None, main):
        shares[found] += 1 / len(main) / (1 if found.is_serial else threads)
    parallel = [found for found in main if found and not found.is_serial]
    if parallel and workers:
        available, busy = len(parallel) / len(main), list(filter(None, workers))
        working = min(available, len(busy) / len(workers))
        for found in busy:
            shares[found] += working / len(busy) * (threads - 1) / threads
        shares[Sample(parallel[0].unit, (), "openmp", False, 0.0)] += (available - working) * (threads - 1) / threads
    return [replace(found, share=share) for found, share in shares.items() if share]
