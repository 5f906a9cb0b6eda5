"""The expression that draws a "random" input, from the distribution that the problem's own harness uses."""

import math
import re
from dataclasses import dataclass

from .definition import Operand

_INTEGERS = {"bool": (0, 2), "int8": (-128, 128), "uint8": (0, 256)}
_NORMAL = "torch.randn({shape}, dtype={dtype})"


@dataclass(frozen=True)
class Law:
    expression: str  # With places for the shape, its last axis and the type.
    domain: tuple[float, float] | str | None = None  # As in a task's DOMAINS.

    def written(self, axes: list[str], dtype: str) -> str:
        return self.expression.format(shape=f"[{', '.join(axes)}]", last="".join(axes[-1:]), dtype=f"torch.{dtype}")


def _uniform(low: float, high: float, then: str = "") -> Law:
    return Law(f"torch.empty({{shape}}, dtype={{dtype}}).uniform_({low}, {high}){then}", (-math.inf, 0))


_CAUSAL = Law("torch.full({shape}, torch.finfo({dtype}).min, dtype={dtype}).triu(1)", "fixed")
_BINARY = Law("torch.randint(0, 2, {shape}).to({dtype})", "fixed")
_SOFTMAX = Law("torch.randn({shape}).softmax(-1).to({dtype})", (0, 1))
NOISE = Law("torch.empty({shape}, dtype={dtype}).exponential_().clamp(min=1e-20)", "fixed")
_ANGLE = "torch.randn({shape}).clamp(-torch.pi, torch.pi)"

# SOL-ExecBench goes by an input's name. A norm's weights are one and zero there; a task's draws shake such constants.
_BY_NAME = {
    r".*norm\d*_weight": Law("torch.ones({shape}, dtype={dtype})"),
    r".*norm\d*_bias": Law("torch.zeros({shape}, dtype={dtype})"),
    r"(x|text|aspect_ratio|drop|attention)_mask": _BINARY,
    r"cos|cos_cached|rope_cos": Law(_ANGLE + ".cos().to({dtype})", (-1, 1)),
    r"sin|sin_cached|rope_sin": Law(_ANGLE + ".sin().to({dtype})", (-1, 1)),
    r"(.*_)?(r?std|var)\d*|variance\d*|.*_variance": Law(_NORMAL + ".abs() + 0.1", (0, math.inf)),
    r"A": _uniform(-1.0, -0.001),
    r"A_log": _uniform(-5.0, -1.0),
    r"A_cumsum": _uniform(-0.1, 0.0, ".cumsum(-1)"),
    r"g": _uniform(-5.0, 0.0),
    r"(attn|attention|routing)_weights": _SOFTMAX,
}
_MATRIX = r"(weight|.*_(weights?|projs?|weight_matrix))\d*"


def plain_law(name: str, operand: Operand, op_type: str | None) -> Law:
    """FlashInfer-Bench's, which SOL-ExecBench falls back on."""
    if operand.dtype.startswith("float4"):
        return Law("torch.randint(0, 256, {shape}, dtype=torch.uint8)[..., ::2].contiguous().view({dtype})")
    if operand.dtype.startswith("float8"):
        return Law("torch.randn({shape}).clamp(-2, 2).to({dtype})")
    if "float" in operand.dtype:
        return _SOFTMAX if (op_type, name) == ("sampling", "probs") else Law(_NORMAL)
    low, high = _INTEGERS.get(operand.dtype, (-1024, 1024))
    return Law(f"torch.randint({low}, {high}, {{shape}}, dtype={{dtype}})")


def law_by_name(name: str, operand: Operand, shapes: list[tuple[int, ...]]) -> Law | None:
    """SOL-ExecBench's, if it has one for this input. `shapes` are the input's in each workload."""
    if operand.shape is None or operand.dtype not in ("float64", "float32", "float16", "bfloat16"):
        return None
    said, has_rows = (operand.description or "").lower(), len(operand.shape) > 1
    is_square = has_rows and all(shape[-1] == shape[-2] for shape in shapes)
    if is_square and (name in ("attention_mask", "causal_mask") or ("attention mask" in said and "causal" in said)):
        return _CAUSAL
    if name.endswith("_mask") and re.search(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked", said):
        return _BINARY
    if law := next((law for pattern, law in _BY_NAME.items() if re.fullmatch(pattern, name)), None):
        return law
    if "softmax" in said and "output" in said:
        return _SOFTMAX
    return Law(_NORMAL + " / {last} ** 0.5") if has_rows and re.fullmatch(_MATRIX, name) else None
