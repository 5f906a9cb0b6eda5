"""A sparse matrix in compressed rows, times a vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

rows = 8192
cols = 8192
per_row = 32
WORKLOADS = [{}, {"rows": 32768, "per_row": 6}]
GPU_WORKLOADS = [{"rows": 262144, "cols": 262144}, {"rows": 1048576, "cols": 1048576, "per_row": 6}]


class Model(nn.Module):
    def forward(self, starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> Tensor:
        starts, columns, values = starts.contiguous(), columns.contiguous(), values.contiguous()
        return torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1, len(x)), check_invariants=False) @ x


def get_inputs() -> list[Tensor]:
    cuts = torch.randint(0, rows * per_row + 1, (rows - 1,)).sort().values
    starts = F.pad(F.pad(cuts, (1, 0)), (0, 1), value=rows * per_row).int()
    columns = torch.randint(0, cols, (rows * per_row,), dtype=torch.int32)
    return [starts, columns, torch.randn(rows * per_row), torch.randn(cols)]


def get_init_inputs() -> list[int]:
    return []
