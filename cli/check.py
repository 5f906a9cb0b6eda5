"""`check`: one kernel file against one task."""

from argparse import Namespace
from pathlib import Path

from ..conf import UsageError, read_python
from ..conf.compose import compose, key_of
from ..evaluators import Job
from ..tasks import read_task
from .describe import as_json, print_evaluation, speedups
from .terminal import console, print_json, say, stdout_to_stderr


def check(args: Namespace) -> int:
    config = compose(args.overrides)
    for key in map(key_of, args.overrides):
        if key.partition(".")[0] not in ("sizes", "dtype", "backend", "arch", "eval") and key != "cluster.gpus":
            takes = "sizes, dtype, backend, arch, cluster.gpus and eval options"
            raise UsageError(f"{key} has no effect on a check, which takes {takes}.")
    spec = read_task(args.task, config.sizes, config.dtype)
    source = read_python(Path(args.kernel), "kernel file")
    with stdout_to_stderr(), console(stderr=True).status("Checking and timing", refresh_per_second=2):
        from ..evaluators.backends import choose_targets
        from ..evaluators.evaluator import Evaluator
        from ..evaluators.isolation.sandbox import missing_protections

        for text in missing_protections():
            say(text, "yellow")
        target = choose_targets(config.backend, config.arch, config.cluster.gpus, source)[0]
        with Evaluator(spec, config.eval, target) as evaluator:
            evaluation = evaluator.evaluate(Job(source))
    if args.json:
        print_json(as_json(evaluation))
    elif evaluation.status == "ok":
        slower = "" if evaluation.beats_pytorch else ", which does not beat PyTorch"
        say(f"ok: {speedups(evaluation)}{slower}", "bold green")
        print_evaluation(evaluation)
    else:
        say(evaluation.status, "bold yellow" if evaluation.fitness else "bold red")
        print_evaluation(evaluation)
    return 0 if evaluation.fitness else 1
