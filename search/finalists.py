"""Which of a sweep's settings become candidates, and so get all trials and a fresh process."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..archive import SPECIALIST_LEAD, Proposal
from ..evaluators import SettingResult
from ..mutators.tuner import SweepProposal


def finalists(sweep: SweepProposal, results: Sequence[SettingResult], leaders: Mapping[str, float]) -> list[Proposal]:
    """The best on the whole, and then any that is the run's fastest on one workload.

    `leaders` has the speed-up to beat on each workload. The first is always given, even if all failed: so the plan
    and the bandit learn what the sweep was worth.
    """
    numbers = range(len(results))
    best = max(numbers, key=lambda i: results[i].fitness)
    chosen = {best: replace(sweep.at(sweep.settings[best]), genes=sweep.genes | {"swept": len(results)})}
    for workload, speedup in results[best].speedups.items():
        fastest = max(numbers, key=lambda i: results[i].speedups.get(workload, 0.0))
        if results[fastest].speedups[workload] > max(SPECIALIST_LEAD * speedup, leaders.get(workload, 0.0)):
            proposal = sweep.at(sweep.settings[fastest])
            genes = {name: gene for name, gene in sweep.genes.items() if name != "strategy"} | {"swept": 0}
            chosen.setdefault(fastest, replace(proposal, summary=f"{proposal.summary}, for {workload}", genes=genes))
    return list(chosen.values())
