"""What the parts of an export's runtime know of its model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from .routes import Route


@dataclass(frozen=True)
class Kernels:
    """What an export knows of its kernels."""

    name: str
    package: str  # The name that it was imported by.
    device: str  # The type of device that they are for.
    routes: tuple[Route, ...]
    for_any_size: str | None = None  # The kernel that is tried at sizes that were not measured.
    reentrant: Sequence[str] = ()  # Those that threads may run at once.
    needs_eval: bool = False  # The reference behaves otherwise in training mode.
    trained: Path | None = None  # Weights that each new model starts with.


class ExportedModel(nn.Module):
    """`DropIn` gives these their values."""

    _kernels: ClassVar[Kernels]
    _kernel_operator: ClassVar[Any]
    _kernel_arguments: tuple[tuple[Any, ...], dict[str, Any]]  # The constructor's.
    _kernel_signature: dict[str, Any]  # Of those.
    _kernel_settings: list[Any]
    _kernel_binding: Any
    _kernel_handle: Any
    _run_kernel: Callable[..., Any]
    _run_reference: Callable[..., Any]
