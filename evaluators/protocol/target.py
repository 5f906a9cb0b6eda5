"""What kernels are built for and run on: a back end and, for one that needs a GPU, an architecture and a device."""

from dataclasses import dataclass, field

from ...runtime.compiler import cpu_facts
from .results import Kind

DEFAULT_ARCH = "sm_90"


@dataclass(frozen=True)
class Architecture:
    name: str
    shared: int  # Bytes of shared memory that one block may have.
    threads: int = 2048  # That one multiprocessor holds.
    warp: int = 32

    @property
    def is_amd(self) -> bool:
        return self.name.startswith("gfx")


ARCHITECTURES = {
    arch.name: arch
    for arch in (
        Architecture("sm_80", 163 << 10),
        Architecture("sm_86", 99 << 10, 1536),
        Architecture("sm_89", 99 << 10, 1536),
        Architecture("sm_90", 227 << 10),
        Architecture("sm_100", 227 << 10),
        Architecture("sm_120", 99 << 10, 1536),
        Architecture("gfx942", 64 << 10, warp=64),
    )
}


@dataclass(frozen=True)
class Gpu:
    number: int  # Among those that its process sees.
    name: str
    uuid: str
    arch: Architecture
    processors: int
    cache: int  # Bytes of its last cache.
    memory: int


def _vector_registers() -> int:
    return 16 if cpu_facts()["machine"] == "x86_64" and "avx512f" not in cpu_facts().get("flags", "") else 32


@dataclass(frozen=True)
class Target:
    backend: str = "cpp"
    arch: Architecture | None = None  # None for the CPU.
    gpu: Gpu | None = None
    registers: int = field(default_factory=_vector_registers)  # Of the CPU where it was chosen.

    @property
    def kind(self) -> Kind:
        return "gpu" if self.arch else "cpu"

    @property
    def can_time(self) -> bool:
        return not self.arch or bool(self.gpu)
