"""Tracing the reference at several sizes, so that what depends on a size can be told from what is constant."""

import contextlib
import functools
import io
import logging
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch._decomp import decomposition_table
from torch._prims_common import suggest_memory_format
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram

from ...tasks.memory import footprint
from ...tasks.shapes import SMALL_BYTES, Choices, Knob, prime_from, shapes_fit, vary
from ...tasks.task import Task, TaskError
from .containers import Container, flatten
from .values import NotLowered

aten = torch.ops.aten

# Operators that PyTorch's decompositions turn into pointwise steps and reductions. All others stay whole, so
# that one which synthesis cannot lower is still a single call.
DECOMPOSED = (
    "softmax _softmax log_softmax _log_softmax logsumexp layer_norm native_layer_norm rms_norm _fused_rms_norm "
    "cross_entropy_loss nll_loss_nd nll_loss nll_loss2d mse_loss l1_loss smooth_l1_loss huber_loss kl_div "
    "binary_cross_entropy_with_logits cosine_similarity pairwise_distance triplet_margin_loss margin_ranking_loss "
    "norm linalg_norm frobenius_norm outer "
    "broadcast_tensors expand_as type_as view_as reshape_as unflatten swapaxes movedim repeat_interleave concat "
    "gelu silu elu selu celu softplus leaky_relu hardtanh relu6 hardsigmoid hardswish log_sigmoid "
    "log_sigmoid_forward threshold glu prelu _prelu_kernel masked_fill square rsub lerp addcmul addcdiv xlogy clip "
    "__and__ __or__ multiply divide subtract true_divide negative absolute"
).split()
DROPOUTS = (aten.dropout, aten.feature_dropout, aten.alpha_dropout, aten.feature_alpha_dropout)


@dataclass(frozen=True)
class Trace:
    task: Task
    model: nn.Module
    inputs: list[Any]
    program: ExportedProgram  # It returns the leaves of the reference's result.
    container: Container | None
    fake_mode: FakeTensorMode


@contextlib.contextmanager
def quietly() -> Generator[None]:
    """A failure on fake tensors prints tracebacks, the partial graph and pages of advice."""
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)


def trace(task: Task) -> Trace:
    """Raises NotLowered."""
    mode, containers = FakeTensorMode(allow_non_fake_inputs=True), list[Container | None]()
    model, inputs = _model_and_inputs(task, mode)

    def flattened(module: nn.Module, arguments: Any, result: Any) -> tuple[Any, ...]:
        leaves, container = flatten(result)
        containers.append(container)
        return tuple(leaves)

    try:
        with quietly():
            with task.redirecting_cuda(), model.register_forward_hook(flattened):
                program = torch.export.export(model, tuple(inputs), strict=False)
            _remove_idle_dropouts(program)
            program = program.run_decompositions(_table())
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise NotLowered(f"torch.export cannot trace the reference ({type(error).__name__}: {cause})") from error
    return Trace(task, model, inputs, program, containers[-1], mode)


def other_traces(task: Task, knobs: list[Knob]) -> list[Trace]:
    """The reference with `knobs` smaller, and larger. Each gets sizes of its own, so that none can pass for another."""
    choices: list[Choices] = [
        lambda knob, n: [*(times * prime_from(11, knobs.index(knob)) for times in (1, 2, 4)), n // 2, n // 4],
        lambda knob, n: [prime_from(n + 1, knobs.index(knob)), n * (2 + knobs.index(knob) % 2), n + 2],
    ]
    return [trace(vary(task, knobs, choice, _shape_check(task))) for choice in choices] if knobs else []


def _shape_check(task: Task) -> Callable[[Task], bool]:
    """The meta device is quicker than fake tensors, but does not mix with tensors that the task's module holds."""

    def fits_as_fake(variant: Task) -> bool:
        with FakeTensorMode(allow_non_fake_inputs=True), quietly():
            variant.run(variant.model(), variant.inputs())
        return True

    try:
        shapes_fit(task)
    except TaskError:
        return fits_as_fake
    return shapes_fit


def _model_and_inputs(task: Task, mode: FakeTensorMode) -> tuple[nn.Module, list[Any]]:
    """Large ones are fake, since the machine that searches need not have room for them."""
    size = footprint(task)

    def made(make: Callable[[], Any], size: int) -> Any:
        if size > SMALL_BYTES:
            with contextlib.suppress(TaskError), mode:
                return make()
        return make()

    return made(task.model, size.weights), made(task.inputs, size.total)


@functools.cache
def _table() -> dict[Any, Any]:
    standard = torch.export.default_decompositions()
    packets = [getattr(aten, name) for name in DECOMPOSED if hasattr(aten, name)]
    operators = [getattr(packet, overload) for packet in packets for overload in packet.overloads()]
    rules = {op: standard[op] if op in standard else decomposition_table.get(op) for op in operators}
    return {op: rule for op, rule in rules.items() if rule} | {
        aten._native_batch_norm_legit_no_training.default: _batch_norm,
    }


def _remove_idle_dropouts(program: ExportedProgram) -> None:
    """They would be decomposed into clones, where eager PyTorch returns the input itself."""
    for node in program.graph.nodes:
        if getattr(node.target, "overloadpacket", None) in DROPOUTS and not all(node.args[1:]):
            node.target, node.args = aten.alias.default, node.args[:1]
    program.graph_module.recompile()


def _batch_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, variance: Tensor, momentum: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """In eval mode. PyTorch's own decomposition leads to an operator that may change its statistics."""

    def by_channel(values: Tensor) -> Tensor:
        return values.view(-1, *[1] * (x.ndim - 2))

    scale = torch.rsqrt(variance.to(torch.promote_types(x.dtype, torch.float32)) + eps)
    scale = scale if weight is None else scale * weight
    y = (x - by_channel(mean)) * by_channel(scale)
    y = (y if bias is None else y + by_channel(bias)).to(x.dtype)
    return y.contiguous(memory_format=suggest_memory_format(x)), x.new_empty(0), x.new_empty(0)
