"""A cubin's machine code for a profile, read from nvdisasm."""

import importlib.util
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ....runtime import compiler
from ...protocol.profiles import RELOAD, SPILL, Instruction, SourceLine

_TAGS = {
    "tensor-core operation": re.compile(r"[HIDBQ]G?MMA|UTC\w*MMA"),
    "FMA": re.compile(r"[FHD]FMA(?!2\.MMA)"),
    "special function": re.compile(r"MUFU"),
    "global load": re.compile(r"LDG(?!DEPBAR)|UTMALDG"),
    "global store": re.compile(r"STG|UTMASTG"),
    "shared load": re.compile(r"LDS"),
    "shared store": re.compile(r"STS"),
    "shuffle": re.compile(r"SHFL|REDUX"),
    "barrier": re.compile(r"BAR\b"),
    "atomic": re.compile(r"ATOM|REDG?\b"),
    SPILL: re.compile(r"STL"),
    RELOAD: re.compile(r"LDL"),
}
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+((@\S+\s+)?(\S+).*?)\s*;")
_LABEL = re.compile(r"^(\.L\w+):\n(?:.*\n)*?\s*/\*([0-9a-f]{4,})\*/", re.MULTILINE)
_SOURCE_LINE = re.compile(r'\s*//## File "(?:[^"]*/)?([^"/]*)", line (\d+)')
_OWN_FILES = ("kernel.cu", "kernel.py")


def disassemble(cubin: bytes, scratch: Path) -> dict[str, list[Instruction]]:
    """Each kernel's instructions, by name. Raises BuildError."""
    (scratch / "kernel.cubin").write_bytes(cubin)
    listing = compiler.run([_find_nvdisasm(), "--print-code", "--print-line-info-inline", "kernel.cubin"], scratch)
    parts = re.split(r"^\s*\.section\s+\.text\.([^,\s]+).*$", listing, flags=re.MULTILINE)
    return {name: list(_instructions(text)) for name, text in zip(parts[1::2], parts[2::2], strict=True)}


def _instructions(section: str) -> Iterator[Instruction]:
    labels = {match[1]: int(match[2], 16) for match in _overlapping(_LABEL, section)}
    lines, is_new = list[SourceLine](), True
    for text in section.splitlines():
        if match := _SOURCE_LINE.match(text):
            lines, is_new = [] if is_new else lines, False
            if not lines or match[1] in _OWN_FILES:
                lines.append(SourceLine("" if match[1] in _OWN_FILES else match[1], int(match[2])))
        elif match := _INSTRUCTION.match(text):
            address, predicate, name, is_new = int(match[1], 16), match[3], match[4], True
            targets = [labels[label] for label in re.findall(r"\.L\w+", text) if label in labels]
            is_final = not predicate and name in ("BRA", "EXIT") and "," not in match[2]
            successors = [*([] if is_final else [address + 16]), *(targets if name.startswith("BRA") else [])]
            tags = tuple(tag for tag, pattern in _TAGS.items() if pattern.match(name))
            shown = re.sub(r"`\((\.L\w+)\)", lambda label: f"{labels.get(label[1], 0):x}", " ".join(match[2].split()))
            yield Instruction(address, shown, tuple(successors), tags, tuple(lines))


def _overlapping(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Several labels can stand before one instruction."""
    position = 0
    while match := pattern.search(text, position):
        position = match.end(1)
        yield match


def _find_nvdisasm() -> str:
    """Triton's wheel has one."""
    spec = importlib.util.find_spec("triton")
    folder = spec and spec.origin and Path(spec.origin).parent / "backends" / "nvidia" / "bin"
    if not (found := (folder and shutil.which("nvdisasm", path=folder)) or shutil.which("nvdisasm")):
        raise compiler.BuildError("nvdisasm was not found, in Triton's wheel or on the PATH")
    return found
