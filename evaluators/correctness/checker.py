"""Putting a kernel through the trials."""

import collections
import contextlib
import math
from collections.abc import Generator, Sequence
from typing import Any

from torch.utils._pytree import tree_leaves

from ..remote import Declined, Excused, Remote, RemoteModel, distrusting, read_result
from ..results import Coverage, Refusal
from ..tensors import Slot, Writer, same_bits
from ..worker import RECENT_RESULTS
from .compare import compare, fetch_results
from .trials import Trial

MOST_REPEATS, LEAST_REPEATS = 24, 4
REPEAT_SECONDS = 2.0  # A slow kernel gets fewer repeats.


@contextlib.contextmanager
def blaming(inputs: str) -> Generator[None]:
    """Adds to a refusal which inputs it came from."""
    try:
        yield
    except Excused:
        raise
    except Declined as refusal:
        raise Refusal("rejected", f"On {inputs}, which it may not decline: {refusal}") from None
    except Refusal as refusal:
        if refusal.status == "compile_error":
            raise
        raise type(refusal)(refusal.status, f"On {inputs}: {refusal}") from None


class Checker:
    def __init__(self, model: RemoteModel) -> None:
        self._model = model
        self._alive: collections.deque[list[Remote]] = collections.deque(maxlen=RECENT_RESULTS - 1)
        self._accepted: dict[int, dict[str, Any]] = {}
        self._calls, self._seconds = 0, 0.0
        self.operators: list[str] = []  # Those of the second call. The first may set things up.
        self.excuse: str | None = None  # Why some trials could not be run without a GPU.

    def check(self, trials: Sequence[Trial], repeats: int = MOST_REPEATS, seconds: float = math.inf) -> Coverage:
        """Raises Refusal at the first fault. After `seconds` of running, the remaining trials are excused."""
        declined, excused = [], []
        for i, trial in enumerate(trials):
            with blaming(trial.name):
                try:
                    if self._seconds > seconds:
                        raise Excused("timeout", "the interpreter was too slow for every trial")
                    self._call(trial)
                except Excused as excuse:
                    self.excuse = self.excuse or str(excuse)
                    excused.append(trial)
                except Declined:
                    if not trial.may_decline:
                        raise
                    declined.append(trial)
            if i == 2:
                self._repeat([each for each in trials[1:3] if not each.may_decline], repeats)
        shapes = {trial.unseen_shape for trial in trials if trial not in declined + excused} - {None}
        tolerance = max((target.tolerance for target in trials[0].expected.values()), default=0.0)
        names = dict.fromkeys(trial.unseen_shape or trial.name for trial in declined)
        return Coverage(self._calls, len(shapes), tuple(names), tolerance)

    def _repeat(self, trials: Sequence[Trial], repeats: int) -> None:
        """Races and stale state show only now and then."""
        started = self._seconds
        for i in range(repeats):
            if i >= LEAST_REPEATS and self._seconds - started > REPEAT_SECONDS:
                break
            trial = trials[i % len(trials)]
            with blaming(f"{trial.name}, at call {self._calls + 1} after the same input had gone right"):
                self._call(trial, is_repeat=True)
        self._accepted.clear()

    def _call(self, trial: Trial, is_repeat: bool = False) -> None:
        model, oracle = self._model, trial.oracle
        model.adopt(oracle)
        writer = Writer(model.process.arena)
        arguments = writer.put_all(trial.inputs)
        answer, seconds = model.timed_request("call", arguments)
        self._calls, self._seconds = self._calls + 1, self._seconds + seconds
        with distrusting():
            overrun, operators = answer["overrun"], [str(name) for name in answer["operators"]]
            outputs, inputs = read_result(answer["output"], "output"), read_result(answer["inputs"], "input")
        if self._calls <= 2:
            self.operators = operators
        if overrun or not writer.guards_are_intact:
            raise Refusal("wrong", f"It wrote out of bounds, {overrun or 'next to an input'}.")

        wanted = {name: target for name, target in trial.expected.items() if name.startswith("output")}
        results = fetch_results(model, outputs, wanted)  # Now, before the process gets to run again.
        if changed := set(writer.changed()) - oracle.changed_inputs:
            raise Refusal("wrong", f"It changed input {min(changed)}, which the reference leaves as it was.")
        slots = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Slot)]
        for i, slot in enumerate(slots):
            if f"input {i}" in trial.expected:
                results[f"input {i}"] = slot.view(model.process.arena).clone()
        weights = {} if is_repeat and not oracle.changed_weights else self._check_weights(trial, results)
        self._check_memory_is_new(trial, outputs, [*inputs.values(), *weights.values()])

        accepted = self._accepted.get(id(trial), {})
        if not (accepted and all(_identical(results[name], accepted[name]) for name in results)):
            try:
                compare(results, trial.expected, oracle, trial.inputs)
            except Refusal as refusal:
                hint = f" No weight of ModelNew matches {', '.join(model.homeless)}." if model.homeless else ""
                raise Refusal("wrong", f"{refusal}{hint}") from None
        if is_repeat:
            self._accepted[id(trial)] = results

    def _check_weights(self, trial: Trial, results: dict[str, Any]) -> dict[str, Any]:
        weights = read_result(self._model.request("weights"), "") if trial.oracle.weights else {}
        for name, was in trial.oracle.weights.items():
            now = weights.get(f"[{name!r}]")
            fits = isinstance(now, Remote) and now.shape == was.shape
            if f"weight {name}" in trial.expected:
                if not (isinstance(now, Remote) and fits):
                    raise Refusal("wrong", f"It lacks the weight {name}, which the reference changes.")
                results[f"weight {name}"] = self._model.fetch(now)
            elif isinstance(now, Remote) and not (fits and same_bits(self._model.fetch(now), was.to(now.dtype))):
                raise Refusal("wrong", f"It changed the weight {name}, which the reference leaves as it was.")
        return weights

    def _check_memory_is_new(self, trial: Trial, outputs: dict[str, Any], given: list[Any]) -> None:
        new = {
            name: each for name, each in outputs.items() if isinstance(each, Remote) and name not in trial.oracle.views
        }
        for name, tensor in new.items():
            if any(tensor.overlaps(earlier) for call in self._alive for earlier in call):
                raise Refusal("wrong", f"{name} reuses the memory of a tensor that an earlier call returned.")
            if any(isinstance(other, Remote) and tensor.overlaps(other) for other in given):
                raise Refusal("wrong", f"{name} shares memory with an input or a weight; the reference's does not.")
        self._alive.append(list(new.values()))


def _identical(a: Any, b: Any) -> bool:
    return same_bits(a, b) if hasattr(a, "dtype") else a == b
