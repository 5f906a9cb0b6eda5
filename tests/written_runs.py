"""Runs that are written straight into a store, for the commands that only read one."""

import contextlib
from dataclasses import replace

from helpers import spec
from kernelqd.archive import Call, Proposal, Store, Strategy, Variant
from kernelqd.conf import Config, LlmConfig
from kernelqd.evaluators import Evaluation, Ratio
from stand_in import measured

# As a model might write it. Each part would be markup to a page, to plotly.js or to a terminal.
MARKUP = '</script><img src=x onerror="ran=1"><b>&lt;[red]\x1b[2J%{x}'
AS_SHOWN = MARKUP.replace("\x1b", "\N{REPLACEMENT CHARACTER}")
SERVER = "http://127.0.0.1:9/private"


def timed(speed, cell, hardware="here"):
    evaluation = measured(speed, cell)
    timing = replace(evaluation.timings[0], speedup={"eager": Ratio(speed, speed - 0.1, speed + 0.1)})
    return replace(evaluation, timings=(timing,), hardware=hardware)


@contextlib.contextmanager
def writing(folder, hardware="here", **options):
    with Store.create(folder, Config(**options), spec("x")) as store, store.atomic():
        store.set(hardware=hardware)
        yield store


def add(store, evaluation, source="", mutator="synthesis", parents=(), summary="", **genes):
    number = store.add_candidate(Proposal(source, mutator, parents, summary, genes)).id
    if evaluation:
        store.add_evaluation(number, evaluation, "duplicate" if evaluation.twin else "search", 10.0 * number)
    return number


def with_llm(folder):
    """Candidate 4 wins. The search saw it at 3.5x, and it is confirmed at 3x."""
    with writing(folder, llm=LlmConfig(model="local", api_base=SERVER)) as store:

        def call(purpose, usd):
            return store.transcript.save(
                Call(purpose, "large", f"Asked: {MARKUP}", {}, f"Said: {MARKUP}", False, None, 1000, 100, usd)
            ).id

        store.transcript.add_variant(Variant(None, "built in", {"pitfalls": "Mind the tail."}))
        store.transcript.add_variant(Variant(1, MARKUP, {"pitfalls": f"Mind the tail.\n{MARKUP}"}))
        store.plan().save(Strategy(None, "llm", MARKUP, MARKUP, None, 2, 2.75, 1.0, 0.5, lesson=MARKUP))
        call("plan", 0.25)
        genes = {"prompt": 2, "base": 1.5, "strategy": 1}
        add(store, timed(0.5, (0, 0, 0)), "the reference\n")
        add(store, timed(1.5, (1, 3, 1)), "import torch\nSTEP = 1\n")
        add(store, Evaluation("rejected", MARKUP), "", "llm_edit", (2,), call=call("mutate", 1.0), **genes)
        source = f"import torch\nSTEP = 2  # {MARKUP}\n"
        add(store, timed(3.5, (3, 3, 3)), source, "llm_repair", (3,), MARKUP, call=call("mutate", 2.0), **genes)
        for line in (7, 81):
            add(store, Evaluation("compile_error", f"<stdin>:{line}:5: error: 'v{line}' was not declared"), "int x;")
        add(store, timed(9.0, (2, 2, 2), hardware="another machine"), "timed before the run was moved\n")
        add(store, None, "pending\n")
        call("judge", 0.5)
        store.add_evaluation(4, timed(3.0, (3, 3, 3)), "confirm", 90.0)
        store.set(finished="budget.evaluations")
    return folder


def empty(folder):
    Store.create(folder, Config(), spec("x")).close()
    return folder


def all_failed(folder):
    with writing(folder) as store:
        add(store, Evaluation("wrong", "output[3] is 1, not 2."), "text")
    return folder


def unmeasured(folder):
    with writing(folder, "sm_90, no device", backend="triton") as store:
        store.transcript.add_variant(Variant(None, "built in", {"pitfalls": "Mind the tail."}))
        for level in (1, 2):
            evaluation = Evaluation("unmeasured", cell=(1, 3, level), hardware="sm_90, no device", kind="gpu")
            add(store, evaluation, f"LEVEL = {level}", parents=(1,) * (level - 1))
    return folder


def plain(folder, speed=2.0, hardware="here", confirmed=True, **options):
    with writing(folder, hardware, **options) as store:
        add(store, timed(speed + 0.5, (1, 3, 1), hardware), "text")
        if confirmed:
            store.add_evaluation(1, timed(speed, (1, 3, 1), hardware), "confirm", 20.0)
    return folder
