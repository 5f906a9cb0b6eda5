"""What kernels are built for and run on: a back end and, for one that needs a GPU, an architecture and a device."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field

import torch

from ...conf import UsageError, nearest
from ...runtime.compiler import cpu_facts

DEFAULT_ARCH = "sm_90"
BUSY_PERCENT, BUSY_MIB = 10, 2048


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
    each.name: each
    for each in (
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
    number: int  # Among the visible ones.
    name: str
    uuid: str
    arch: Architecture
    processors: int
    cache: int  # Bytes of L2.
    memory: int

    @property
    def selector(self) -> str:
        """The value of CUDA_VISIBLE_DEVICES under which it is the only one."""
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible.split(",")[self.number].strip() if visible else str(self.number)


def _vector_registers() -> int:
    return 16 if cpu_facts()["machine"] == "x86_64" and "avx512f" not in cpu_facts().get("flags", "") else 32


@dataclass(frozen=True)
class Target:
    backend: str = "cpp"
    arch: Architecture | None = None  # None for the CPU.
    gpu: Gpu | None = None
    registers: int = field(default_factory=_vector_registers)  # Of the CPU where it was chosen.

    @property
    def can_time(self) -> bool:
        return not self.arch or bool(self.gpu)


def visible_gpus() -> list[Gpu]:
    return [_gpu(number) for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]


def chosen_gpus(numbers: list[int] | None) -> list[Gpu]:
    gpus = visible_gpus()
    if unknown := [number for number in numbers or () if number not in range(len(gpus))]:
        raise UsageError(f"cluster.gpus names GPU {unknown[0]}, but PyTorch sees {len(gpus)} here, counted from 0.")
    return gpus if numbers is None else [gpus[number] for number in dict.fromkeys(numbers)]


def gpu_targets(backend: str, arch: str | None, numbers: list[int] | None) -> list[Target]:
    """One for each chosen GPU, or else one with no device. Raises UsageError."""
    chosen = chosen_gpus(numbers)
    if len(kinds := {each.name for each in chosen if arch in (None, each.arch.name)}) > 1:
        listed = "; ".join(f"{each.number} is {each.name}" for each in chosen)
        raise UsageError(f"Times from unlike GPUs cannot be compared ({listed}). Choose with cluster.gpus=[...].")
    if kinds:
        return [Target(backend, each.arch, each) for each in chosen if each.name in kinds]
    if numbers:
        raise UsageError(f"None of the GPUs in cluster.gpus has the architecture {arch}.")
    if (name := arch or DEFAULT_ARCH) not in ARCHITECTURES:
        raise UsageError(f"There is no arch {name}. {nearest(name, ARCHITECTURES)}")
    return [Target(backend, ARCHITECTURES[name])]


def busy_warning(gpu: Gpu) -> str | None:
    query = ask_nvidia_smi("utilization.gpu,memory.used", gpu)
    if (used := re.fullmatch(r"(\d+), (\d+)", query)) and (int(used[1]) > BUSY_PERCENT or int(used[2]) > BUSY_MIB):
        return f"GPU {gpu.number} is in use ({used[1]}% busy, {used[2]} MiB taken), so its times may be off."
    return None


def ask_nvidia_smi(fields: str, gpu: Gpu) -> str:
    """Empty if it cannot say."""
    if not (program := shutil.which("nvidia-smi")):
        return ""
    command = [program, f"--id=GPU-{gpu.uuid}", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    done = subprocess.run(command, capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()


def _gpu(number: int) -> Gpu:
    facts = torch.cuda.get_device_properties(number)
    name = facts.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{facts.major}{facts.minor}"
    shared = getattr(facts, "shared_memory_per_block_optin", 64 << 10)
    arch = Architecture(name, shared, facts.max_threads_per_multi_processor, facts.warp_size)
    sizes = facts.multi_processor_count, facts.L2_cache_size, facts.total_memory
    return Gpu(number, facts.name, str(facts.uuid), arch, *sizes)
