"""Evaluations and runs in words."""

import shlex
import shutil
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..archive import Store
from ..archive.transcript import Spending
from ..evaluators import Evaluation
from .terminal import say

BASELINE_NAMES = {"eager": "eager", "compile": "torch.compile"}


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def speedups(evaluation: Evaluation) -> str:
    measured = (evaluation.speedup or {}).items()
    return ", ".join(f"{value:.2f}x {BASELINE_NAMES[name]}" for name, value in measured if value)


def spending(spent: Spending) -> str:
    cost = "price unknown" if spent.usd is None else f"${spent.usd:.2f}"
    return f"{spent.calls} LLM calls ({spent.prompt_tokens:,} tokens in, {spent.reply_tokens:,} out, {cost})"


def as_json(evaluation: Evaluation) -> dict[str, Any]:
    return asdict(evaluation) | {"speedup": evaluation.speedup}


def command_line(*words: object) -> str:
    """A command that the user can paste, even if kernelqd is not on the PATH."""
    program, found = Path(sys.argv[0]), shutil.which("kernelqd")
    is_on_path = program.name != "kernelqd" or (found and Path(found).samefile(program))
    if program.is_relative_to(Path.cwd()):
        program = program.relative_to(Path.cwd())
    return shlex.join(["kernelqd" if is_on_path else str(program), *map(str, words)])


def print_evaluation(evaluation: Evaluation) -> None:
    if evaluation.reason:
        say(evaluation.reason)
    for timing in evaluation.timings:
        say(f"  {timing.workload}: {duration(timing.seconds['kernel'])} a call", "bold")
        for name, ratio in timing.speedup.items():
            versus = f"{BASELINE_NAMES[name]} ({duration(timing.seconds[name])})"
            say(f"    {ratio.median:.2f}x {versus}, 95% interval {ratio.low:.2f} to {ratio.high:.2f}")
        say(f"    {timing.bound_share:.0%} of the machine's bound; likely bottleneck: {timing.bottleneck}")
        say(f"    {timing.rounds} interleaved rounds, {timing.caches} caches, on {evaluation.hardware}")
    if (profile := evaluation.profile) and evaluation.cell:
        own = f"launches: {len(profile.launches)}" if profile.launches else "no kernel of its own"
        if profile.launches and evaluation.timings:
            own = f"{profile.own_share:.0%} of the time in its own kernels"
        calls = f"; PyTorch calls: {', '.join(dict.fromkeys(profile.torch_ops))}" if profile.torch_ops else ""
        say(f"  cell {evaluation.cell_name}; {own}{calls}")
        for line in profile.feedback:
            say(f"    {line}")
    if coverage := evaluation.coverage:
        declined = f"; it declined {len(coverage.declined)} other shapes or layouts" if coverage.declined else ""
        checked = f"{coverage.calls} calls and {coverage.unseen_shapes} unseen shapes"
        within = f", with a tolerance of {coverage.tolerance:.1e}" if coverage.tolerance else ""
        say(f"  right on {checked}{within}{declined}")
    for note in evaluation.notes:
        say(f"  {note}", "yellow")


def print_result(store: Store) -> None:
    if not (best := store.best()):
        say("No kernel has been right so far.", "yellow")
        return
    which = f"candidate {best.candidate.id}, {speedups(best.evaluation)}"
    if not best.evaluation.timings:
        say(
            f"Nothing has been timed, so no kernel is known to be best. Candidate {best.candidate.id} is the first.",
            "bold",
        )
    elif not best.is_confirmed:
        say(f"Best so far, not yet confirmed: {which}", "bold")
    elif best.evaluation.beats_pytorch:
        say(f"Best kernel, confirmed in fresh processes: {which}", "bold green")
    else:
        say(f"Nothing beats PyTorch on this task. The best is {which}", "bold yellow")
    print_evaluation(best.evaluation)
