"""`inspect`: what a run holds. It changes nothing, and works on a live run."""

import math
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.syntax import Syntax

from ..archive import Candidate, Store
from ..archive.sweep import Sweep
from ..conf import UsageError
from ..evaluators import AXES
from ..mutators.llm.guidance import Population
from .describe import as_json, print_evaluation, print_result, speedups, spending
from .plan import print_plan
from .standings import print_standings
from .terminal import console, plain, print_json, print_table, say

CELLS = math.prod(map(len, AXES.values()))


def inspect(args: Namespace) -> int:
    if sweep := Sweep.open(Path(args.run)):
        if args.what:
            raise UsageError(f"{args.run} holds a sweep. Name one of the run folders in it.")
        print_standings(sweep, args.json)
        return 0
    with Store.open(Path(args.run)) as store:
        if args.what is None:
            _summary(store, args.json)
        elif args.what == "candidates":
            _candidates(store.candidates(), args.json)
        elif args.what == "plan":
            print_plan(store, args.json)
        elif args.what == "prompts":
            _prompts(store, args.json)
        elif args.what.isdecimal():
            _one(store, store.candidate(int(args.what)), args.json)
        else:
            raise UsageError(
                f"Cannot inspect {args.what}. Give `candidates`, `plan`, `prompts` or a candidate's number."
            )
    return 0


def _summary(store: Store, json: bool) -> None:
    elites, best, spent = store.elites(), store.best(), store.transcript.spending()
    state, evaluations = store.state, store.count_evaluated()
    if json:
        found = best and {"id": best.candidate.id, "speedup": best.evaluation.speedup, "confirmed": best.is_confirmed}
        counts = {"evaluations": evaluations, "cells": {"filled": len(elites), "total": CELLS}}
        print_json(
            {
                "state": state,
                "task": store.task.name,
                **counts,
                "best": found,
                "llm": {name: getattr(spent, name) for name in ("calls", "usd", "prompt_tokens", "reply_tokens")},
            }
        )
        return
    cost = f", {spending(spent)}" if spent.calls else ""
    say(f"{store.task.name}, {state}: {evaluations} evaluations, {len(elites)} of {CELLS} cells filled{cost}\n")
    print_result(store)
    if elites:
        say("\nElites:")
        _candidates(elites, json=False)


def _candidates(candidates: list[Candidate], json: bool) -> None:
    if json:
        print_json([_row(candidate) for candidate in candidates])
        return

    def cells(candidate: Candidate) -> list[str]:
        start = [str(candidate.id), ",".join(map(str, candidate.parents)), candidate.mutator]
        if not (evaluation := candidate.evaluation):
            return [*start, "pending", "", candidate.summary]
        if evaluation.cell:
            speed = f"{evaluation.fitness:.2f}x" if evaluation.timings else evaluation.status
            return [*start, speed, evaluation.cell_name, candidate.summary]
        return [*start, evaluation.status, "", " ".join(evaluation.reason.split())[:120]]

    print_table(["id", "from", "mutator", "vs eager", "/".join(AXES), "what"], map(cells, candidates))


def _prompts(store: Store, json: bool) -> None:
    population = Population(store.transcript.variants(), store.candidates())
    scored = [(variant, population.scores[number]) for number, variant in population.variants.items()]
    if json:
        print_json(
            [asdict(each) | {"uses": score.uses, "score": score.mean, "error": score.error} for each, score in scored]
        )
    elif scored:
        rows = (
            [str(each.id), str(each.parent or ""), str(score.uses), f"{score.mean:+.2f} ± {score.error:.2f}", each.note]
            for each, score in scored
        )
        print_table(["id", "from", "uses", "gain (log)", "what changed"], rows)
        for name, text in (best := population.ranked()[0]).sections.items():
            say(f"\n{name}, in variant {best.id}", "bold")
            say(text)
    else:
        say("This run has used no LLM, so it has no prompts.")


def _one(store: Store, candidate: Candidate, json: bool) -> None:
    source, evaluation = store.source(candidate.id), candidate.evaluation
    call = store.transcript.call(candidate.genes["call"]) if candidate.is_from_llm else None
    if json:
        more = {"source": source, "evaluation": evaluation and as_json(evaluation), "call": call and asdict(call)}
        print_json(_row(candidate) | more)
        return
    if console().is_terminal:
        console().print(Syntax(plain(source), "python", background_color="default", word_wrap=True))
    else:
        say(source)
    parents = f" from {', '.join(map(str, candidate.parents))}" if candidate.parents else ""
    say(f"Candidate {candidate.id}, by {candidate.mutator}{parents}: {candidate.summary}", "bold")
    say(f"{evaluation.status} {speedups(evaluation)}".rstrip() if evaluation else "pending")
    if evaluation:
        print_evaluation(evaluation)


def _row(candidate: Candidate) -> dict[str, Any]:
    evaluation = candidate.evaluation
    return {
        "id": candidate.id,
        "parents": candidate.parents,
        "mutator": candidate.mutator,
        "summary": candidate.summary,
        "strategy": candidate.genes.get("strategy"),
        **{name: getattr(evaluation, name, None) for name in ("status", "cell", "speedup")},
    }
