"""One of a task's shapes, ready to judge kernels on."""

import contextlib
import re
import time
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from ..tasks.draws import Draws, copied, tensors_in
from ..tasks.screen import CONSTANT_HINT, screen
from ..tasks.task import Task, TaskError
from .correctness.oracle import is_finite
from .correctness.trials import workload_trials
from .probe import Interceptor
from .timing.feed import CPU_STEP, SlidingFeed

SLOW_CALL = 0.1  # Seconds, beyond which a call averages out its own noise and fewer rounds do.
USELESS_NOISE = 0.25  # With an error this large in the reference, zeros would pass.
# A reference is of the first kind that one of its operators' names matches.
_KINDS = {
    "attention": "attention",
    "convolution": "conv",
    "product": "mm$|mv$|dot$|dist",
    "reduction": "softmax|norm|loss|sum|mean|var|std|max$|min$|prod",
}


class Workload:
    """Raises TaskError if no kernel could be judged on the task."""

    def __init__(self, task: Task, least_tolerance: float, allow_constant_output: bool) -> None:
        screen(task, allow_constant_output)
        self.task, self.draws = task, Draws(task)
        self.trials = workload_trials(task, least_tolerance)
        plain = self.trials[0]
        self.oracle = plain.oracle
        floats = [target for target in plain.expected.values() if target.exact is not None]
        if floats and min(target.noise for target in floats) > USELESS_NOISE and not allow_constant_output:
            raise TaskError(
                f"The output of the task {task.spec.name} is mostly rounding error, and so hardly depends on its "
                f"input. {CONSTANT_HINT}"
            )
        model = task.model()
        with Counting() as counting:
            outputs = task.run(model, copied(plain.inputs))
        started = time.perf_counter()
        task.run(model, copied(plain.inputs))
        self.rough_seconds = time.perf_counter() - started
        self.is_slow = self.rough_seconds > SLOW_CALL
        self.flops, self.operator = counting.flops, counting.kind
        self.bytes = sum(each.nbytes for each in tensors_in([plain.inputs, self.oracle.weights, outputs]))
        self.output_bytes = sum(each.nbytes for each in tensors_in(outputs))
        self.slides = self._can_slide()

    def _can_slide(self) -> bool:
        """Whether a SlidingFeed's windows are inputs that the reference takes, and leaves alone."""
        if not self.draws.free or self.oracle.changed_inputs:
            return False
        with contextlib.suppress(TaskError):
            slid = self.oracle.expect(SlidingFeed(self.draws, 2, CPU_STEP).inputs(1))
            return is_finite(slid) or not is_finite(self.trials[0].expected)
        return False


class Counting(Interceptor):
    """Counts the arithmetic of matrix products, convolutions and attention, by PyTorch's own formulas."""

    def __init__(self) -> None:
        super().__init__()
        self.flops = 0
        self._others: set[str] = set()  # Operators that are neither pointwise nor views.

    @property
    def kind(self) -> str:
        kinds = (kind for kind, words in _KINDS.items() if any(re.search(words, name) for name in self._others))
        return next(kinds, "other" if self._others else "pointwise")

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if not (func.is_view or torch.Tag.pointwise in func.tags):
            self._others.add(func.overloadpacket.__name__)
        if formula := flop_registry.get(func.overloadpacket):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        elif func.overloadpacket.__name__ in ("_cdist_forward", "_euclidean_dist"):  # It has none for these.
            self.flops += 2 * result.numel() * args[0].shape[-1]
        elif func.overloadpacket.__name__ == "_scaled_dot_product_flash_attention_for_cpu":
            query, key, value, *_ = args
            is_causal = args[4] if len(args) > 4 else (kwargs or {}).get("is_causal", False)
            seen = min(query.shape[-2], key.shape[-2]) // 2 if is_causal else key.shape[-2]
            self.flops += 2 * query.shape[:-1].numel() * seen * (key.shape[-1] + value.shape[-1])
        return result
