"""The loops of a function's machine code, and how they are shown to the kernel's author."""

import collections
import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..protocol.profiles import RELOAD, SPILL, Instruction, SourceLine

MOST_LISTED = 116  # Instructions.
MOST_MATCHED = 4000  # Lines of source.
QUOTED, SHOWN = 70, 100  # Characters of a source line, and of an instruction.


@dataclass(frozen=True, eq=False)
class Loop:
    """A loop without its inner loops, or at depth 0 what a function has outside all loops."""

    instructions: list[Instruction]
    depth: int
    has_inner_loops: bool
    lines: tuple[SourceLine, ...]  # Of the branch that repeats it, or of the function's start.

    @property
    def mix(self) -> str:
        """Such as "84 instructions, 48 FMAs, 12 loads, 0 spills, 3 reloads"."""
        tags = collections.Counter(tag for insn in self.instructions for tag in insn.tags)
        others = [(tag, count) for tag, count in tags.most_common() if tag not in (SPILL, RELOAD)]
        counts = [("instruction", len(self.instructions)), *others, (SPILL, tags[SPILL]), (RELOAD, tags[RELOAD])]
        return ", ".join(f"{count} {tag}{'' if count == 1 else 's'}" for tag, count in counts)


def find_loops(function: Sequence[Instruction]) -> list[Loop]:
    """The strongly connected parts of its control flow, and theirs once the edges to their entries are cut.

    The span of a backward branch would not do: compilers move rare paths behind a loop, and jump back from there.
    """
    import networkx as nx

    code = {insn.address: insn for insn in function}
    predecessors = collections.defaultdict[int, list[int]](list)
    for insn in function:
        for address in insn.successors:
            predecessors[address].append(insn.address)
    loops, waiting = [], [(set(code), set[int](), 0)] if function else []
    while waiting:
        members, entries, depth = waiting.pop()
        graph = nx.DiGraph((a, b) for a in members for b in code[a].successors if b in members and b not in entries)
        inner = [set(part) for part in nx.strongly_connected_components(graph) if len(part) > 1]
        for part in inner:
            entered = {a for a in part if any(b not in part for b in predecessors[a])}
            waiting.append((part, entered or {min(part)}, depth + 1))
        if own := [code[address] for address in sorted(members.difference(*inner))]:
            loops.append(Loop(own, depth, bool(inner), _telling_instruction(own, members, depth).lines))
    return loops


def _telling_instruction(own: Sequence[Instruction], members: set[int], depth: int) -> Instruction:
    """A loop's exit test stands on the line of its `for`. Of several, the last and least inlined is likeliest."""
    if not depth:
        return own[0]
    exits = [insn for insn in own if not members.issuperset(insn.successors)]
    return min(reversed(exits or own), key=lambda insn: (not insn.lines, len(insn.lines)))


class SourceMap:
    """From the lines of a compiled string to those of the kernel file that holds it."""

    def __init__(self, file: str, compiled: str) -> None:
        self._file, inner = [line.strip() for line in file.split("\n")], (compiled or file).split("\n")
        if (start := file.find(compiled)) >= 0:
            first = file.count("\n", 0, start)
            self._numbers = {number: first + number for number in range(1, len(inner) + 1)}
            return
        stripped, self._numbers = [line.strip() for line in inner[:MOST_MATCHED]], {}
        for _, a, a_end, b, b_end in difflib.SequenceMatcher(None, stripped, self._file[:MOST_MATCHED]).get_opcodes():
            if a_end - a == b_end - b:  # They are equal, or have had values filled in.
                self._numbers.update(zip(range(a + 1, a_end + 1), range(b + 1, b_end + 1), strict=True))

    def number(self, line: SourceLine) -> str:
        """A line that Python generated has its number in the compiled string, and is marked."""
        return str(self._numbers.get(line.number) or f"{line.number} (generated)")

    def place(self, lines: Sequence[SourceLine]) -> str:
        """Such as "line 73 of block (from line 110): for (...) {". `lines` go from the innermost on."""
        own = list({line.number: line for line in lines if not line.header}.values())
        inside = f"in {lines[0].header}:{lines[0].number}" if lines and lines[0].header else ""
        if not own:
            return inside.removeprefix("in ") or "an unknown line"
        function = next((f" of {line.function}" for line in own if line.function), "")
        callers = f"from line {', '.join(map(self.number, own[1:4]))}" if own[1:] else ""
        context = f" ({'; '.join(filter(None, [inside, callers]))})" if inside or callers else ""
        text = self._file[number - 1] if (number := self._numbers.get(own[0].number)) else ""
        quoted = f": {text[:QUOTED]}{'...' if len(text) > QUOTED else ''}" if text else ""
        return f"line {self.number(own[0])}{function}{context}{quoted}"

    def loop_name(self, loop: Loop, callers: Sequence[SourceLine] = ()) -> str:
        if loop.depth:
            kind = "loop, outside its inner loops, at" if loop.has_inner_loops else "loop at"
        else:
            kind = "code outside loops, from"
        return f"{kind} {self.place([*loop.lines, *callers])}"

    def listing(self, loop: Loop, shares: Mapping[int, float]) -> str:
        """`shares` are of the call's time, by address. A long loop is cut to the part with most time, or most work."""
        code = loop.instructions
        weights = [shares.get(insn.address, 0.0) if shares else _static_weight(insn) for insn in code]
        first = max(range(max(1, len(code) - MOST_LISTED + 1)), key=lambda i: sum(weights[i : i + MOST_LISTED]))
        shown = code[first : first + MOST_LISTED]
        rows = [f"# {loop.mix}", f"{'#  time' if shares else '#':<7}  line  address"]
        if len(shown) < len(code):
            rows.insert(1, f"# Instructions {first + 1} to {first + len(shown)} are shown.")
        for insn in shown:
            time = f"{shares[insn.address]:.1%}" if insn.address in shares else ""
            line = next((self.number(line) for line in insn.lines if not line.header), "")
            mark = "".join(f"  # {tag.upper()}" for tag in insn.tags if tag in (SPILL, RELOAD))
            rows.append(f"{time:>7} {line:>5} {insn.address:>8x}  {insn.text[:SHOWN]}{mark}")
        return "\n".join(rows)


def likely_hottest(loops: Sequence[Loop]) -> Loop:
    """With no samples: each level of nesting is taken to repeat eight times."""
    return max(loops, key=lambda loop: 8**loop.depth * sum(map(_static_weight, loop.instructions)))


def _static_weight(insn: Instruction) -> float:
    if any(tag in (SPILL, RELOAD) or "tensor" in tag for tag in insn.tags):
        return 8.0
    return 1.0 if insn.tags else 0.1
