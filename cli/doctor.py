"""`doctor`: what works on this machine."""

from argparse import Namespace

from ..archive import Call
from ..conf import UsageError
from ..conf.compose import compose, key_of
from ..evaluators import Job
from ..runtime.compiler import cache_folder
from ..tasks import read_task
from .terminal import say


def doctor(args: Namespace) -> int:
    config = compose([*args.overrides, "eval.baselines=[eager]"])
    for key in map(key_of, args.overrides):
        if key.partition(".")[0] not in ("backend", "llm"):
            raise UsageError(f"{key} has no effect on doctor, which takes backend and llm options.")
    import torch

    from ..evaluators.backends import load_backend
    from ..evaluators.evaluator import Evaluator
    from ..evaluators.isolation.sandbox import missing_protections
    from ..mutators.llm.models import connect

    say(f"PyTorch      {torch.__version__}")
    say(f"compiler     {load_backend(config.backend).toolchain()}")
    say(f"cache        {cache_folder()}")
    for text in missing_protections() or ["files, network, signals and processes are all confined"]:
        say(f"containment  {text}")
    spec = read_task("softmax", {"rows": 16, "cols": 64})
    with Evaluator(spec, config.eval, config.backend) as evaluator:
        say(f"hardware     {evaluator.hardware}")
        evaluation = evaluator.evaluate(Job(f"{spec.text}\nModelNew = Model\n", bars={}))
        peaks = evaluator.peaks
    say(f"peaks        {peaks.flops / 1e9:.0f} GFLOP/s in float32, {peaks.bandwidth[-1] / 1e9:.1f} GB/s from memory")
    say(f"evaluator    {evaluation.status} {evaluation.reason}".rstrip())
    for name, model in connect(config.llm).items() if config.llm.enabled else ():
        call = model.send(Call("mutate", name, "Reply with the word ok."))
        price = "${:g} and ${:g} for a million tokens in and out".format(*model.price) if model.price else "unknown"
        say(f"LLM          {name} replied {(call.reply or call.error or '').strip()[-60:]!r}; its price is {price}")
    return 0 if evaluation.status == "ok" else 1
