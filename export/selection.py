"""Choosing a run's kernels for an export, on measurements made for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..archive import Candidate, Store
from ..conf import RunError
from ..evaluators import Evaluation, Job, Ratio
from ..evaluators.backends import choose_targets
from ..evaluators.evaluator import Evaluator
from ..tasks.task import Task
from .outlines import draws_numbers, reads_mode, route_for
from .shipment import Kernel, Shipment

LEAST_GAIN = 1.02
SPECIALIST_LEAD = 1.03  # Over the winner on one workload, for a second kernel to be worth its place.
NOT_MEASURED = "Its speed has not been measured: it was built and checked without a GPU, and has never run on one."
NOT_FASTER = "It is not faster than PyTorch."
CHECK_SECONDS = 4e-6  # About what a drop-in's checks add to a call.
NOT_ENOUGH = "It saves less time than the export's checks of a call take."


def select(store: Store, name: str, asked: int | None, stage: Callable[[str], None]) -> Shipment:
    """The candidate `asked` for on every workload, or else the fastest elite on each. Raises RunError."""
    spec, config, candidates = store.task, store.config, _candidates(store, asked)
    target = choose_targets(config.backend, config.arch)[0]
    kernels: list[Kernel] = []
    with Evaluator(spec, config.eval, target) as evaluator:
        for candidate in candidates:
            stage(f"Checking candidate {candidate.id} again")
            evaluation = evaluator.evaluate(Job(source := store.source(candidate.id)))
            if evaluation.fitness:
                module = f"kernel_{candidate.id}" if kernels else "kernel"
                kernels.append(Kernel(module, source, candidate.id, evaluation, _is_synthesised(store, candidate)))
            elif not kernels:
                raise RunError(f"Candidate {candidate.id} failed its check: {evaluation.status}. {evaluation.reason}")
    task = Task(spec)
    workloads = task.workloads(for_gpu=bool(target.arch))
    chosen = {each.label: kernels[0] if asked else _fastest(kernels, each.label) for each in workloads}
    used = [each for each in kernels if each is kernels[0] or each in chosen.values()]
    made = ", ".join(f"{each.candidate} ({store.candidate(each.candidate).mutator})" for each in used)
    shipment = Shipment(
        name,
        spec,
        used,
        [route_for(each, kernel.module) for each in workloads if (kernel := chosen[each.label])],
        {each.label: each.spec.sizes for each in workloads},
        f"candidate{'s' * (len(used) > 1)} {made} of the run {store.folder.absolute().name}, for the task {spec.name}",
        needs_eval=reads_mode(task.model()),
        any_size=draws_numbers(workloads[0]),
    )
    return replace(shipment, caveats=_caveats(shipment))


def require_worthwhile(shipment: Shipment, how_to_ask: str) -> None:
    """`how_to_ask` has a place for a candidate's number."""
    if shipment.caveats:
        number = shipment.kernels[0].candidate
        raise RunError(
            f"Candidate {number} was not exported. {' '.join(shipment.caveats)} "
            f"To export it all the same, name it: {how_to_ask.format(number)}"
        )


def _candidates(store: Store, asked: int | None) -> list[Candidate]:
    """The winner, and the elite that led on each workload in the search."""
    if asked is not None:
        return [store.candidate(asked)]
    if not (best := store.best()):
        raise RunError(f"The run in {store.folder} has no right kernel to export.")
    found, elites = (
        {best.candidate.id: best.candidate},
        [each for each in store.elites() if each.mutator != "reference"],
    )
    for timing in best.evaluation.timings if len(best.evaluation.timings) > 1 else ():
        speeds = {each.id: _over_eager(each.evaluation, timing.workload).median for each in elites if each.evaluation}
        leader = max(elites, key=lambda each: speeds[each.id], default=None)
        if leader and speeds[leader.id] > SPECIALIST_LEAD * timing.speedup["eager"].median:
            found.setdefault(leader.id, leader)
    return list(found.values())


def _fastest(kernels: Sequence[Kernel], workload: str) -> Kernel | None:
    """None where PyTorch is as fast."""
    ratios = [_over_eager(each.evaluation, workload) for each in kernels]
    scores = [ratio.median * (1 if i else SPECIALIST_LEAD) for i, ratio in enumerate(ratios)]
    place = scores.index(max(scores))
    return kernels[place] if _gains(ratios[place]) else None


def _caveats(shipment: Shipment) -> list[str]:
    if not (speedup := shipment.speedup):
        return [NOT_MEASURED]
    ratios = [
        _over_eager(kernel.evaluation, name) for name in shipment.workloads if (kernel := shipment.kernel_for(name))
    ]
    if not any(map(_gains, ratios)) or speedup["eager"] < 1:
        return [NOT_FASTER]
    timings = [each for kernel in shipment.kernels for each in kernel.evaluation.timings]
    if shipment.kind == "cpu" and all(
        each.seconds["eager"] - each.seconds["kernel"] < CHECK_SECONDS for each in timings
    ):
        return [NOT_ENOUGH]
    return ["It is slower than torch.compile."] if speedup.get("compile", 1) < 1 / LEAST_GAIN else []


def _over_eager(evaluation: Evaluation, workload: str) -> Ratio:
    return next((each.speedup["eager"] for each in evaluation.timings if each.workload == workload), Ratio(0, 0, 0))


def _gains(ratio: Ratio) -> bool:
    return ratio.low > 1 and ratio.median > LEAST_GAIN


def _is_synthesised(store: Store, candidate: Candidate) -> bool:
    while candidate.mutator == "tuner":
        candidate = store.candidate(candidate.parents[0])
    return candidate.mutator == "synthesis"
