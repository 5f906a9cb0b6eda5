"""`inspect cost`: what a run has spent, and on what."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from ..archive import Store
from ..archive.transcript import Spending
from ..search.heartbeat import elapsed
from .describe import counted, dollars, spending
from .terminal import print_json, print_table, say

PURPOSES = {"mutate": "kernels", "judge": "diagnoses", "plan": "the plan", "evolve": "guidance"}
PURPOSES |= {"agent": "episodes", "rank": "rankings"}


def totals(spent: Spending) -> dict[str, Any]:
    return {name: getattr(spent, name) for name in ("calls", "usd", "prompt_tokens", "reply_tokens")}


def print_cost(store: Store, json: bool) -> None:
    seconds, evaluations, spent = store.seconds, store.count_evaluated(), store.transcript.spending()
    bills, held = store.history.bills(), Counter(each.mutator for each in store.elites())
    mutators = [asdict(each) | {"elites": held[each.mutator]} for each in store.history.yields()]
    if json:
        parts = {"models": list(map(asdict, bills)), "mutators": mutators}
        llm = totals(spent) | {"cached_tokens": sum(bill.cached_tokens for bill in bills)}
        print_json({"seconds": seconds, "evaluations": evaluations, "llm": llm, **parts})
        return
    pace = f", one every {seconds / evaluations:.3g} s" if evaluations else ""
    say(f"{elapsed(seconds)} for {counted(evaluations, 'evaluation')}{pace}.")
    say(f"{spending(spent)}.\n" if bills else "No LLM has been called.")
    if bills:
        rows = (
            [each.model, PURPOSES[each.purpose]]
            + [f"{count:,}" for count in (each.calls, each.prompt_tokens, each.cached_tokens, each.reply_tokens)]
            + [dollars(each.usd)]
            for each in bills
        )
        print_table(["model", "for", "calls", "tokens in", "cached", "out", "cost"], rows)
    if unanswered := sum(each.unanswered for each in bills):
        say(f"With no reply: {counted(unanswered, 'call')}. Unless it failed, each counts at its expected cost.", "dim")
    if mutators:
        say()
        print_table(list(mutators[0]), ([str(value) for value in each.values()] for each in mutators))
