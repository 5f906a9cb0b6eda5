"""A library's machine code for a profile: what each instruction is, and which source line it came from."""

import functools
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from ....runtime import compiler
from ...protocol.profiles import RELOAD, SPILL, Disassembly, Instruction, SourceLine
from . import machine_code

# By the mnemonics of x86-64 and AArch64.
_TAGS = {
    "FMA": re.compile(r"vfn?m(add|sub)|fn?m(l[as]|add|sub)|vp?dp|[su]dot|bf(dot|mmla)"),
    "tile multiply": re.compile(r"tdp"),
    "division": re.compile(r"v?(div|sqrt)[ps]|[isuf]?div|fsqrt"),
    "shuffle": re.compile(r"v?(perm|p?shuf|p?unpck|p?align|insert|extract)|zip|uzp|trn|tbl"),
    "gather": re.compile(r"vp?gather"),
    "scatter": re.compile(r"vp?scatter"),
    "prefetch instruction": re.compile(r"prefetch|prfu?m"),
    "atomic": re.compile(r"lock "),
    "call": re.compile(r"call|blr?$"),
}
_NO_ACCESS = re.compile(r"lea|nop|prefetch|prfu?m|cs$|data16|vp?(gather|scatter)")
_ENDS = re.compile(r"(notrack )?jmp|ret|ud2|b$|br$")
_ADDRESS = re.compile(r"\((?:%\w+)?(?:,%\w+,\d)?\)|\[(?:x\d+|sp)[^\]]*\]")
_BRACKETS = re.compile(r"<[^<>]*>|\([^()]*\)|\{[^{}]*\}|\[[^\[\]]*\]")


def disassemble(unit: compiler.Unit, code: bytes, addresses: Sequence[int], scratch: Path) -> Disassembly:
    """The lines come from a second build with -g, so ordinary ones pay nothing. Raises BuildError."""
    (binary := scratch / "timed.so").write_bytes(code)
    functions = machine_code.parse_listing(machine_code.objdump(binary))
    with_lines = compiler.compile_in(scratch, unit, "-g1")
    if machine_code.parse_listing(machine_code.objdump(with_lines)) != functions:
        raise compiler.BuildError("it compiles to other code with line information than without")
    wanted = {
        name: body
        for name, body in functions.items()
        if body and (not addresses or any(body[0].address <= address <= body[-1].address + 15 for address in addresses))
    }
    listed = [insn.address for body in wanted.values() for insn in body]
    lines = _source_lines(with_lines, listed, unit.source.count("\n") + 1)
    return Disassembly({name: list(_annotated(body, lines)) for name, body in wanted.items()}, unit.source)


def _annotated(body: list[machine_code.Instruction], lines: dict[int, tuple[SourceLine, ...]]) -> Iterator[Instruction]:
    has_frame_pointer = any(insn.name == "mov" and insn.operands.strip() in ("%rsp,%rbp", "x29, sp") for insn in body)
    stack = re.compile(r"\(%r[sb]p\)|\[(sp|x29)(, #\S+)?\]" if has_frame_pointer else r"\(%rsp\)|\[sp(, #\S+)?\]")
    own = {insn.address for insn in body}
    for insn, following in zip(body, [*(insn.address for insn in body[1:]), None], strict=True):
        successors = (None if _ENDS.match(insn.name) else following, insn.branch_target)
        operands = re.split(r"\s+(?:# |//)", insn.operands)[0].strip()
        tags = [tag for tag, pattern in _TAGS.items() if pattern.match(insn.name)]
        if insn.is_scalar_arithmetic:
            tags.append("scalar float operation")
        if (access := _ADDRESS.search(operands)) and not _NO_ACCESS.match(insn.name):
            is_last = "," in operands[: access.start()] and "," not in operands[access.end() :]
            writes = is_last and not re.match("cmp|test", insn.name) if "%" in operands else insn.name.startswith("st")
            tags.append((SPILL if writes else RELOAD) if stack.fullmatch(access[0]) else "store" if writes else "load")
        if "call" not in tags:  # The others' symbols only repeat the function's mangled name.
            operands = re.sub(r" <.*>", "", operands)
        within = tuple(address for address in successors if address is not None and address in own)
        origin = lines[insn.address]
        if "call" not in tags and insn.branch_target is None:
            origin = tuple(line for depth, line in enumerate(origin) if not (depth and line.header))
        yield Instruction(insn.address, f"{insn.name} {operands}".strip(), within, tuple(tags), origin)


def _source_lines(binary: Path, addresses: Sequence[int], last_line: int) -> dict[int, tuple[SourceLine, ...]]:
    """Past `last_line` stand the macros of bind.h."""
    command = ["addr2line", "--addresses", "--inlines", "--functions", "--demangle", "--exe", binary]
    asked = "".join(f"{address:x}\n" for address in addresses)
    said = subprocess.run(command, input=asked, capture_output=True, text=True, errors="replace", check=True).stdout
    parts, found = re.split(r"^0x([0-9a-f]+)\n", said, flags=re.MULTILINE), {}
    for address, text in zip(parts[1::2], parts[2::2], strict=True):
        frames = re.findall(r"^(.*)\n(?:.*/)?(.*):([1-9]\d*).*\n", text, re.MULTILINE)
        lines = []
        for function, file, number in frames:
            header = file if file != "kernel.cpp" else "bind.h" if int(number) > last_line else ""
            lines.append(SourceLine(header, int(number), _short_name(function)))
        found[int(address, 16)] = tuple(lines)
    return found


@functools.cache
def _short_name(function: str) -> str:
    """Without its result, scope, parameters and suffixes. A lambda has that of its function, if that is known."""
    while (shorter := _BRACKETS.sub("", function)) != function:
        function = shorter
    names = re.findall(r"[A-Za-z_]\w*", re.split(r"\.|\boperator\b", function)[0])
    return next((name for name in reversed(names) if name not in ("const", "auto", "void")), "")
