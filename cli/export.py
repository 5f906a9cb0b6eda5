"""`export`: a candidate as a package, after one more check."""

import shlex
from argparse import Namespace
from pathlib import Path

from ..archive import Store
from ..conf import RunError
from ..evaluators import Job
from .describe import speedups
from .terminal import console, say


def export(args: Namespace) -> int:
    with Store.open(Path(args.run)) as store:
        if args.candidate is not None:
            candidate = store.candidate(args.candidate)
        elif best := store.best():
            candidate = best.candidate
        else:
            raise RunError(f"The run in {store.folder} has no right kernel to export.")
        spec, config, source = store.task, store.config, store.source(candidate.id)
    from ..evaluators.backends import choose_targets
    from ..evaluators.evaluator import Evaluator
    from ..export import check_target, write_package

    check_target(folder := Path(args.to), args.name)
    if not (target := choose_targets(config.backend, config.arch)[0]).can_time:
        raise RunError("A GPU kernel is checked and timed again before it is exported, and there is no such GPU here.")
    status = console(stderr=True).status(f"Checking candidate {candidate.id} again", refresh_per_second=2)
    with status, Evaluator(spec, config.eval, target) as evaluator:
        evaluation = evaluator.evaluate(Job(source))
    if evaluation.status != "ok":
        raise RunError(f"Candidate {candidate.id} was not exported: {evaluation.status}. {evaluation.reason}")
    origin = f"candidate {candidate.id} of the run {Path(args.run).absolute().name}, made by {candidate.mutator}"
    write_package(folder, args.name, spec, source, evaluation, origin)
    say(f"Exported candidate {candidate.id} to {folder}: {speedups(evaluation)}", "bold")
    if not evaluation.beats_pytorch:
        say("It does not beat PyTorch.", "yellow")
    say(f"\nNext:\n  pip install {shlex.quote(str(folder.absolute()))}\n  from {args.name} import ModelNew")
    return 0
