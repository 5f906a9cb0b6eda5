"""Choosing the winner, and measuring it so that the figure can be quoted."""

import math
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, wait

from ..archive import Candidate, Store
from ..archive.corrections import FALL
from ..archive.store import Purpose
from ..evaluators import Evaluation, Job
from ..evaluators.cluster import Cluster
from .budget import Budget
from .loop import Listener
from .reference_check import ReferenceCheck

FINALISTS = 4
FINALIST_REACH = 0.8  # Of the best fitness. A slower kernel is not the winner, whatever the noise.
MOST_FALLS = 3  # A confirmation that falls reopens the choice, but on a busy machine every figure may fall.


def measure_again(
    candidates: Sequence[Candidate], store: Store, cluster: Cluster, budget: Budget, reference: ReferenceCheck
) -> None:
    """Each result is stored as it arrives."""
    waiting, under_way = deque(candidates), {}
    while waiting or under_way:
        while waiting and len(under_way) < cluster.capacity:
            number = waiting.popleft().id
            under_way[cluster.submit(Job(store.source(number), "search"))] = number
        for future in wait(under_way, return_when=FIRST_COMPLETED).done:
            _record(under_way.pop(future), future.result(), "again", store, budget, reference)


def confirm(store: Store, cluster: Cluster, budget: Budget, reference: ReferenceCheck, listener: Listener) -> None:
    """The best of many noisy figures is too high, so the one that is shown plays no part in the choice."""
    if (best := store.best()) is None or best.is_confirmed or not cluster.device.target.can_time:
        return
    confirmed: set[int] = set()  # Those whose figure fell.
    while chosen := _choose(store, cluster, budget, reference, listener, confirmed):
        winner, expected = chosen
        listener.stage(f"Confirming candidate {winner} in fresh processes")
        evaluation = cluster.submit(Job(store.source(winner), "confirm")).result()
        evaluation = _record(winner, evaluation, "confirm", store, budget, reference)
        if evaluation.status != "ok":
            listener.note(f"Candidate {winner} failed its last check. {evaluation.reason}")
            continue
        has_fallen = evaluation.fitness < FALL * expected or evaluation.fitness < 1 <= expected  # Behind the reference.
        if winner in confirmed or not has_fallen or len(confirmed) == MOST_FALLS:
            return
        confirmed.add(winner)
        if store.fittest(1)[0].id == winner:
            return
        listener.note(
            f"Candidate {winner} fell from {expected:.2f}x to {evaluation.fitness:.2f}x eager. Ranking again."
        )


def _record(
    number: int, evaluation: Evaluation, purpose: Purpose, store: Store, budget: Budget, reference: ReferenceCheck
) -> Evaluation:
    """What an LLM concluded from a figure that has now fallen is withdrawn. A resume asks it for another lesson."""
    if not evaluation.fitness:
        reference.require()
    with store.atomic():
        before = store.candidate(number)
        evaluation = store.add_evaluation(number, evaluation, purpose, budget.seconds)
        if evaluation.fitness < FALL * before.fitness and number in store.corrections.fallen:
            strategy = (plan := store.plan()).strategies.get(before.genes.get("strategy", 0))
            if strategy and strategy.author == "llm" and strategy.lesson:
                plan.save(strategy, lesson="", is_reviewed=False)
    return evaluation


def _choose(
    store: Store,
    cluster: Cluster,
    budget: Budget,
    reference: ReferenceCheck,
    listener: Listener,
    confirmed: Collection[int],
) -> tuple[int, float] | None:
    """The best finalist's id, and its expected fitness."""
    # A lucky figure can push the fastest kernel out of its cell, so finalists need not be elites.
    while fittest := store.fittest(FINALISTS):
        least = FINALIST_REACH * max(found.fitness for found in fittest)
        finalists = [found for found in fittest if found.fitness >= least]
        if len(finalists) > 1 and (unsure := [found for found in finalists if found.id not in confirmed]):
            listener.stage(f"Timing {len(unsure)} finalists again")
            measure_again(unsure, store, cluster, budget, reference)
        means = {found.id: math.sqrt(found.fitness * store.candidate(found.id).fitness) for found in finalists}
        if any(means.values()):
            return max(means.items(), key=lambda pair: pair[1])
    return None
