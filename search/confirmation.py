"""Choosing the winner, and measuring it so that the figure can be quoted."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait

from ..archive import Candidate, Store
from ..evaluators import Job
from ..evaluators.cluster import Cluster
from .budget import Budget
from .loop import Listener

FINALISTS = 4
FINALIST_REACH = 0.8  # Of the best fitness. A slower kernel is not the winner, whatever the noise.


def measure_again(candidates: Sequence[Candidate], store: Store, cluster: Cluster, budget: Budget) -> None:
    """Each result is stored as it arrives."""
    waiting, under_way = deque(candidates), {}
    while waiting or under_way:
        while waiting and len(under_way) < cluster.capacity:
            number = waiting.popleft().id
            under_way[cluster.submit(Job(store.source(number), "search"))] = number
        for future in wait(under_way, return_when=FIRST_COMPLETED).done:
            store.add_evaluation(under_way.pop(future), future.result(), "again", budget.seconds)


def confirm(store: Store, cluster: Cluster, budget: Budget, listener: Listener) -> None:
    """The best of many noisy figures is too high, so the one that is shown plays no part in the choice."""
    if (best := store.best()) is None or best.is_confirmed or not cluster.device.target.can_time:
        return
    # A lucky figure can push the fastest kernel out of its cell, so finalists need not be elites.
    finalists = [
        found for found in store.fittest(FINALISTS) if found.fitness >= FINALIST_REACH * best.candidate.fitness
    ]
    if len(finalists) > 1:
        listener.stage(f"Timing {len(finalists)} finalists again")
        measure_again(finalists, store, cluster, budget)
    both = {finalist.id: finalist.fitness * store.candidate(finalist.id).fitness for finalist in finalists}
    standing = sorted(filter(both.get, both), key=lambda number: -both[number])
    while choices := standing or [elite.id for elite in store.elites()]:
        winner = choices.pop(0)
        listener.stage(f"Confirming candidate {winner} in fresh processes")
        evaluation = cluster.submit(Job(store.source(winner), "confirm")).result()
        store.add_evaluation(winner, evaluation, "confirm", budget.seconds)
        if evaluation.status == "ok":
            return
        listener.note(f"Candidate {winner} failed its last check. {evaluation.reason}")
