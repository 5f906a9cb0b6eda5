"""Reading a kernel's behaviour from its x86-64 or AArch64 disassembly, where names and comments have no say."""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TILE_ACCUMULATORS = 6

_FUNCTION = re.compile(r"^[0-9a-f]+ <(.+)>:$")
_INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\t((?:lock |notrack )?\S+)\s*(.*)$")
_REFERENCE = re.compile(r"\b([0-9a-f]+) <([^>+@]+)")
_REGISTER = re.compile(r"(?:%[xyz]mm|\b[vqz])(\d+)\b")
_BRANCH = re.compile(r"j\w+|b(\.\w+)?|[ct]bn?z")
_PACKED = re.compile(
    r"v?(f?n?m(add|sub)\d*|add|sub|mul|div|max|min|sqrt|cmp\w*)p[sdh]|v?p(add|sub|mul|madd|max|min)\w+"
)
_SCALAR = re.compile(r"v?(f?n?m(add|sub)\d*|add|sub|mul|div|max|min|sqrt|u?comi|cmp\w*)s[sd]")
_PACKED_MOVE = re.compile(r"v?mov([ua]p[sd]|dq\w+)")
_ARM_LANES = re.compile(r"\bv\d+\.(4s|2d|8h|16b)|\bz\d+\.")
_ACCUMULATES = re.compile(r"v?fn?m(add|sub)|fml[as]|v?p?dp|[su]dot")  # These read their destination.
_STREAMS = re.compile(r"prefetch|v?movnt|prfu?m|stnp")
_DYNAMIC = re.compile(r"GOMP_(task|.*(dynamic|guided|runtime))|__kmpc_(dispatch|omp_task|taskloop)")
_COOPERATIVE = re.compile(r"GOMP_(barrier|critical|atomic)|__kmpc_(barrier|critical|reduce)|__aarch64_(cas|ldadd)")
_THREADED = re.compile(r"GOMP_parallel|__kmpc_fork_call|pthread_create|_M_start_thread")


@dataclass(frozen=True)
class Traits:
    """The levels of a function together with all that it calls."""

    memory: int
    parallelism: int


@dataclass(frozen=True)
class Instruction:
    address: int
    name: str
    operands: str

    @property
    def branch_target(self) -> int | None:
        match = _REFERENCE.search(self.operands.partition("# ")[0]) if _BRANCH.fullmatch(self.name) else None
        return int(match[1], 16) if match else None

    @property
    def is_scalar_arithmetic(self) -> bool:
        """On x86-64."""
        return bool(_SCALAR.fullmatch(self.name))


def objdump(binary: Path) -> str:
    command = ["objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", binary]
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=True).stdout


def read_traits(listing: str) -> dict[str, Traits]:
    """The traits of each function in the output of `objdump`."""
    functions = parse_listing(listing)
    used = {
        name: {match[2] for insn in code for match in _REFERENCE.finditer(insn.operands)}
        for name, code in functions.items()
    }
    for name in functions:  # AArch64 forms addresses in two steps, so an OpenMP body is found by its name.
        used.get(name.partition("._omp_fn")[0], set()).add(name)
    memory = {name: _memory_level(code) for name, code in functions.items()}
    traits = {}
    for name in functions:
        reached = {name}
        while more := set().union(*(used.get(callee, ()) for callee in reached)) - reached:
            reached |= more
        atomics = any(insn.name.startswith("lock") for own in reached for insn in functions.get(own, ()))
        level = max(memory.get(callee, 0) for callee in reached)
        traits[name] = Traits(level, _parallelism_level(reached - functions.keys(), atomics))
    return traits


def parse_listing(listing: str) -> dict[str, list[Instruction]]:
    functions: dict[str, list[Instruction]] = {}
    code: list[Instruction] = []
    for line in listing.splitlines():
        if match := _FUNCTION.match(line):
            code = functions.setdefault(match[1], [])
        elif match := _INSTRUCTION.match(line):
            code.append(Instruction(int(match[1], 16), match[2], match[3]))
    return functions


def _parallelism_level(imports: set[str], atomics: bool) -> int:
    def uses(pattern: re.Pattern[str]) -> bool:
        return any(pattern.search(name) for name in imports)

    if not uses(_THREADED):
        return 0
    return 2 if uses(_DYNAMIC) else 3 if atomics or uses(_COOPERATIVE) else 1


def _memory_level(code: list[Instruction]) -> int:
    loops = list(_loops(code))
    inner = [loop for loop in loops if not any(_encloses(loop, other) for other in loops)]
    vector = [loop for loop in loops if _is_vector(loop)]
    if any(_is_register_tile(loop) for loop in inner if _is_vector(loop)):
        return 3
    if any(_STREAMS.match(insn.name) for loop in vector for insn in loop):
        return 2
    return 1 if vector else 0


def _loops(code: list[Instruction]) -> Iterator[list[Instruction]]:
    """The instructions between each backward branch and its target."""
    positions = {insn.address: i for i, insn in enumerate(code)}
    for i, insn in enumerate(code):
        if (address := insn.branch_target) is not None and (target := positions.get(address, i)) < i:
            yield code[target : i + 1]


def _encloses(outer: list[Instruction], inner: list[Instruction]) -> bool:
    return len(inner) < len(outer) and outer[0].address <= inner[0].address and inner[-1].address <= outer[-1].address


def _is_vector(loop: list[Instruction]) -> bool:
    """Whether it computes on whole vectors, or only moves them. Scalar code also moves vectors, to save registers."""
    if any(_PACKED.fullmatch(insn.name) for insn in loop):
        return True
    if any(
        _ARM_LANES.search(insn.operands) and not insn.name.startswith(("mov", "b", "and", "orr", "eor"))
        for insn in loop
    ):
        return True
    moves = any(_PACKED_MOVE.fullmatch(insn.name) and "(" in insn.operands for insn in loop)
    return moves and not any(_SCALAR.fullmatch(insn.name) for insn in loop)


def _is_register_tile(loop: list[Instruction]) -> bool:
    """Whether it multiplies into many registers that live across its turns, using what it loads more than once."""
    read_first: set[str] = set()
    products: list[str] = []
    written: set[str] = set()
    for insn in loop:
        operands = re.split(r",(?![^(\[]*[)\]])", insn.operands.partition("#")[0])
        x86 = "%" in insn.operands
        target = operands.pop(-1 if x86 else 0)
        sources = set(_REGISTER.findall(",".join(operands)))
        targets = set(_REGISTER.findall(target))
        if insn.name.startswith("st"):
            sources, targets = sources | targets, set()
        elif insn.name == "ldp":
            sources, targets = set(), sources | targets
        elif "xor" in insn.name and sources <= targets:  # The idiom for zero.
            sources = set()
        elif _ACCUMULATES.match(insn.name) or (_PACKED.fullmatch(insn.name) and len(operands) == 1):
            sources |= targets
        read_first |= sources - written
        written |= targets
        if _ACCUMULATES.match(insn.name) or (x86 and re.fullmatch(r"addp[sd]", insn.name)):  # SSE has no FMA.
            products += targets
    sums = [register for register in products if register in read_first]
    accesses = sum(bool(re.search(r"\(|\[[xs]", insn.operands) and _REGISTER.search(insn.operands)) for insn in loop)
    return len(set(sums)) >= TILE_ACCUMULATORS and len(sums) > accesses
