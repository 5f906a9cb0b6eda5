"""What a cluster's nodes have, and which of them a run can use."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

from ...conf import UsageError

# What the driver and a node must agree on: one writes the kernels, and the other judges them.
_SHARED_CODE = ("conf", "runtime", "tasks", "evaluators")


@dataclass(frozen=True)
class Survey:
    """What a node says of itself."""

    hardware: str = ""  # Of its GPUs for a GPU back end, else of its CPU.
    versions: dict[str, str] = field(default_factory=dict)
    fault: str = ""  # Why it cannot be used at all.


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: int
    gpus: int
    survey: Survey


def survey(backend: str, cpus: int) -> Survey:
    """This runs on the node, outside any claim on its devices."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # Older Rays hide the GPUs from a task that has claimed none.
        del os.environ["CUDA_VISIBLE_DEVICES"]
    import torch

    from ..backends import backend_class, load_backend
    from ..backends.target import ARCHITECTURES, DEFAULT_ARCH, Target, visible_gpus

    try:
        if backend_class(backend).kind == "gpu":
            gpus = visible_gpus()
            tools = load_backend(Target(backend, gpus[0].arch if gpus else ARCHITECTURES[DEFAULT_ARCH]))
            hardware = " and ".join(sorted({f"{each.name}, {each.arch.name}" for each in gpus}))
        else:
            tools = load_backend(Target(backend))
            hardware = f"{tools.hardware()}, {cpus} core{'s' * (cpus > 1)}"
        toolchain = tools.toolchain()
    except UsageError as error:
        return Survey(fault=str(error))
    versions = {"kernelqd": own_version(), "PyTorch": torch.__version__.partition("+")[0], "compiler": toolchain}
    return Survey(hardware, versions)


def own_version() -> str:
    """With a digest of the code, since two checkouts can carry one number."""
    digest, here = hashlib.sha256(), Path(__file__).parents[2]
    for file in sorted(file for folder in _SHARED_CODE for file in (here / folder).rglob("*")):
        if file.suffix in (".py", ".h", ".cuh", ".cpp"):
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{version('kernelqd')} (code {digest.hexdigest()[:8]})"


def misfit(node: Node, model: Survey) -> str | None:
    """Why a node cannot work beside those that `model` describes."""
    if node.survey.fault:
        return node.survey.fault
    for name, wanted in model.versions.items():
        if (found := node.survey.versions.get(name)) != wanted:
            return f"Its {name} is {found}, and the run's is {wanted}."
    return None


def require_alike(devices: Sequence[Node], helpers: Iterable[Node], must_match_hardware: bool) -> Survey:
    """What they have in common. `helpers` only build. Raises UsageError."""
    model = Survey(devices[0].survey.hardware, devices[0].survey.versions | {"kernelqd": own_version()})
    for node in (*devices, *helpers):
        if why := misfit(node, model):
            raise UsageError(f"The node {node.name} cannot be used. {why} Every node needs the same installation.")
    if not must_match_hardware:
        return model
    if len(kinds := by_hardware(devices)) > 1:
        choice = "Choose with cluster.hardware=, and a part of the name."
        raise UsageError(f"Times from unlike hardware cannot be compared: {listed(kinds)}. {choice}")
    if " and " in model.hardware:
        choice = "Start Ray there with CUDA_VISIBLE_DEVICES set to one kind."
        raise UsageError(f"The node {devices[0].name} has unlike GPUs: {model.hardware}. {choice}")
    if not model.hardware:
        raise UsageError(f"Ray counts GPUs on the node {devices[0].name}, but its PyTorch can use none.")
    return model


def by_hardware(nodes: Iterable[Node]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for node in nodes:
        names[node.survey.hardware].append(node.name)
    return names


def listed(kinds: Mapping[str, Sequence[str]]) -> str:
    def some(names: Sequence[str]) -> str:
        return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")

    return "; ".join(f"{hardware or 'no GPU'} on {some(names)}" for hardware, names in kinds.items())
