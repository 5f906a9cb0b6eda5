"""From samples of a kernel's call stacks to the time of each of its loops, calls and barriers."""

import bisect
import collections
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..protocol.profiles import Disassembly, Instruction, Sample
from .loops import Loop, SourceMap, find_loops

IMBALANCE = "OpenMP: threads that wait at the start or end of a parallel region"
IMBALANCE_NOTE = "uneven work, or the cost of starting and joining threads"
MOST_LINES, LEAST_LINE_SHARE = 4, 0.1  # Of a region's time, for a line to be named.
LONGEST_INSTRUCTION = 15  # Bytes.


class Binary:
    """A unit's machine code, by address."""

    def __init__(self, disassembly: Disassembly, file: str) -> None:
        self.source = SourceMap(file, disassembly.source)
        loops = [loop for function in disassembly.functions.values() for loop in find_loops(function)]
        self._code = {insn.address: (insn, loop) for loop in loops for insn in loop.instructions}
        self._addresses = sorted(self._code)

    def at(self, address: int) -> tuple[Instruction, Loop] | None:
        """None for an address in no function, as those of the stubs that lead to other libraries are."""
        position = bisect.bisect_right(self._addresses, address) - 1
        if position < 0 or address >= self._addresses[position] + LONGEST_INSTRUCTION:
            return None
        return self._code[self._addresses[position]]


@dataclass
class SampledRegion:
    """Its shares are of the call's time. A compiler may make several loops of one in the source."""

    source: SourceMap
    remark: str = ""
    share: float = 0.0
    serial_share: float = 0.0
    loops: dict[Loop, float] = field(default_factory=lambda: collections.defaultdict(float))
    addresses: dict[int, float] = field(default_factory=lambda: collections.defaultdict(float))
    lines: dict[str, float] = field(default_factory=lambda: collections.defaultdict(float))

    @property
    def note(self) -> str:
        parts = [self.remark, self._main_loop.mix if self.loops else ""]
        if self.serial_share > self.share / 2 and self.remark != IMBALANCE_NOTE:
            parts.append("on one thread")
        lines = [(line, share / self.share) for line, share in sorted(self.lines.items(), key=lambda pair: -pair[1])]
        named = [f"{line} {part:.0%}" for line, part in lines[:MOST_LINES] if part >= LEAST_LINE_SHARE]
        if named:
            parts.append(f"its time by line: {', '.join(named)}")
        return "; ".join(filter(None, parts))

    @property
    def machine_code(self) -> str:
        return self.source.listing(self._main_loop, self.addresses)

    @property
    def _main_loop(self) -> Loop:
        return max(self.loops, key=self.loops.__getitem__)


def sampled_regions(samples: Iterable[Sample], binaries: Mapping[int, Binary]) -> dict[str, SampledRegion]:
    """By name. Samples in the code that converts a launch's arguments are left out, and so count as overhead."""
    regions: dict[str, SampledRegion] = {}
    for sample in samples:
        binary = binaries[sample.unit]
        frames = list(filter(None, map(binary.at, sample.addresses)))
        lines = [line for insn, _ in frames for line in insn.lines]
        callee = "".join(re.findall(r"<([^>@]+)", frames[0][0].text)[:1]) if frames else ""
        is_own = sample.place == "own" and bool(frames and binary.at(sample.addresses[0]))
        remark = ""
        if sample.place == "openmp" and (not frames or re.match("GOMP_parallel|__kmpc_fork", callee)):
            name, remark = IMBALANCE, IMBALANCE_NOTE
        elif not frames or (frames[0][0].lines and frames[0][0].lines[0].header == "bind.h"):
            continue
        elif is_own:
            callers = [line for insn, _ in frames[1:] for line in insn.lines]
            name = binary.source.loop_name(frames[0][1], callers)
        elif sample.place == "openmp" and re.search("barrier|_end$", callee):
            name, remark = f"OpenMP: threads that wait at the barrier of {binary.source.place(lines)}", "uneven work"
        else:
            name = f"calls of {callee or 'a library'} at {binary.source.place(lines)}"
        region = regions.setdefault(name, SampledRegion(binary.source, remark))
        region.share += sample.share
        region.serial_share += sample.share if sample.is_serial else 0.0
        if is_own:
            insn, loop = frames[0]
            region.loops[loop] += sample.share
            region.addresses[insn.address] += sample.share
            if line := next((line for line in insn.lines if not line.header), None):
                region.lines[binary.source.number(line)] += sample.share
    return regions
