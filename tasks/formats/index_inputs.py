"""Valid values for the inputs that FlashInfer-Bench records: offsets, page tables, lengths and sampling limits.

They are known by FlashInfer's names, and by the definition's constraints.
"""

import re
from collections.abc import Mapping

from .definition import Definition
from .draft import Draft

_POOL = r"num_(pages|blocks)|pool_size|\w*cache_size|max_seq_len"
_INDICES = r"\w*indices|\w*_table|positions|position_ids"


def total_axis(definition: Definition, name: str) -> str | None:
    """The axis that a constraint equates with this input's last element, as it does for offsets."""
    last = rf"{re.escape(name)}\[-1\](?:\.item\(\))?"
    for constraint in definition.constraints or ():
        found = re.fullmatch(rf"(\w+)=={last}|{last}==(\w+)", constraint.replace(" ", ""))
        if found and (axis := found[1] or found[2]) in definition.axes:
            return axis if len(definition.inputs[name].shape or ()) == 1 else None
    return None


def pool_axis(definition: Definition, name: str) -> str | None:
    """The axis that this input indexes."""
    operand = definition.inputs[name]
    if not (operand.shape and operand.dtype.startswith("int") and re.fullmatch(_INDICES, name)):
        return None
    return next((axis for axis in definition.axes if re.fullmatch(_POOL, axis)), None)


def counts_tokens(definition: Definition, name: str) -> bool:
    """Whether this input indexes a paged cache by token, and not by page."""
    return name.startswith("sparse") and "page_size" in definition.axes


def index_input(definition: Definition, name: str, sizes: Mapping[str, str], draft: Draft) -> str | None:
    """The expression that draws it, if it is such an input. `sizes` has each axis's expression."""
    operand = definition.inputs[name]
    if not operand.shape:
        return None
    axes = [sizes.get(axis) or str(int(axis)) for axis in operand.shape]
    shape, page = f"[{', '.join(axes)}]", sizes.get("page_size", "1")
    tables = [other.shape for key, other in definition.inputs.items() if key.endswith("_table") and other.shape]
    if name == "top_p":
        drawn = f"torch.empty({shape}).uniform_(0.5, 0.99)"
    elif not operand.dtype.startswith("int"):
        return None
    elif total := total_axis(definition, name):
        drawn = f"{draft.function('row_offsets')}({axes[0]}, {sizes[total]})"
    elif (pool := pool_axis(definition, name)) and "state" in name:  # Each is written to, so none may repeat.
        drawn = f"torch.randperm({sizes[pool]})[: {' * '.join(axes)}].view({shape})"
    elif pool:
        bound = f"{sizes[pool]} * {page}" if counts_tokens(definition, name) else sizes[pool]
        drawn = f"{draft.function('random_indices')}({shape}, {bound})"
    elif name.endswith("last_page_len"):
        drawn = f"torch.randint(1, {page} + 1, {shape})"
    elif name.endswith("seq_lens") and len(axes) == 1 and tables and tables[0][-1] in sizes:
        drawn = f"torch.linspace(1, 0.5, {axes[0]}).mul({sizes[tables[0][-1]]} * {page}).ceil()"
    elif name == "top_k":
        drawn = f"torch.randint(1, 101, {shape})"
    elif name == "topk_ids" and "num_experts" in sizes:
        drawn = f"torch.rand([{', '.join([*axes[:-1], sizes['num_experts']])}]).topk({axes[-1]}).indices"
        if "16 bits" in (operand.description or ""):  # The expert above, and its bfloat16 weight below.
            drawn = f"({drawn} << 16 | torch.rand({shape}).bfloat16().view(torch.int16))"
    elif "fp8" in name and operand.dtype == "int8":  # Bytes that are finite as 8-bit values and as wider scales.
        drawn = f"torch.randint(56, 64, {shape})"
    else:
        return None
    return f"{drawn}.to(torch.{operand.dtype})"
