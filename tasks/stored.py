"""Tensors that belong to a task but are not in its text: trained weights, and inputs that cannot be drawn."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from torch import Tensor

MAX_STORED_BYTES = 512 << 20  # For all of a task's together.
WEIGHTS = "weights/"  # Begins the name of one that replaces the model's weight of that name.


@dataclass(frozen=True)
class Stored:
    dtype: str  # PyTorch's name for it.
    shape: tuple[int, ...]
    data: bytes = field(repr=False)  # Contiguous and little-endian.

    @classmethod
    def of(cls, tensor: "Tensor") -> Self:
        import torch

        flat = torch.empty(tensor.numel(), dtype=tensor.dtype, device="cpu").copy_(tensor.detach().flatten())
        data = flat.view(torch.uint8).numpy().tobytes() if len(flat) else b""
        return cls(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), data)

    def tensor(self) -> "Tensor":
        """A new one on the default device. On the meta device nothing is copied."""
        import torch

        result = torch.empty(self.shape, dtype=getattr(torch, self.dtype))
        if result.numel() and not result.is_meta:
            result.copy_(torch.frombuffer(bytearray(self.data), dtype=result.dtype).view(self.shape))
        return result
