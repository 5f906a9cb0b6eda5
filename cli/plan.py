"""`inspect plan`: the tree of strategies, with predicted and measured speed-ups."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from rich.table import Table
from rich.text import Text

from ..archive import Plan, Store, Strategy
from .terminal import console, one_line, print_json, print_rich, say

BAR = 12  # Characters.
DEEPEST = 12
MOST_STRATEGIES = 200  # That are drawn.
_STYLES = {"open": "dim", "active": "bold", "closed": "", "pruned": "dim"}


def print_plan(store: Store, json: bool) -> None:
    plan = store.plan(store.comparable())
    if json:
        print_json([_row(plan, each) for each in plan.strategies.values()])
        return
    if not plan.strategies:
        say("This run has no plan. That takes timings, synthesis or an LLM, and a search.plan_share above 0.")
        return
    shown = worth_showing(plan)
    top = max(plan.evidence[number].measured or 0.0 for number in shown) or 1.0
    table = Table("id", "state", "predicted", "measured", "", "tries", "strategy", box=None, pad_edge=False)
    for column in table.columns:
        column.no_wrap = column.header != "strategy"
        column.justify = "right" if column.header in ("id", "predicted", "measured") else "left"
    longest = BAR if console().width >= 100 else BAR // 3
    for _, strategy in plan.walk(shown):
        evidence = plan.evidence[strategy.id]
        measured = f"{evidence.measured:.2f}x" if evidence.measured else "failed" if evidence.candidates else ""
        bar = Text("━" * round(longest * (evidence.measured or 0) / top), "green" if evidence.measured == top else "")
        title = _branches(plan, strategy, shown) + one_line(strategy.title) + (" (LLM)" * (strategy.author == "llm"))
        figures = f"{strategy.predicted:.2f}x", measured, bar, str(len(evidence.attempts) or "")
        name = Text(title, no_wrap=True, overflow="ellipsis")
        table.add_row(str(strategy.id), strategy.state, *figures, name, style=_STYLES[strategy.state])
    print_rich(table)
    say("\nSpeed-ups are over eager, as measured in the search.")
    if hidden := Counter(each.state for each in plan.strategies.values() if each.id not in shown):
        counts = " and ".join(f"{count} {state}" for state, count in sorted(hidden.items()))
        say(f"Not shown: {counts} strategies. --json has them, and every intent.")
    for strategy in plan.strategies.values():
        if strategy.id in shown and strategy.author == "llm" and strategy.lesson:
            say(f"Model-written lesson of {strategy.id}: {strategy.lesson}")


def worth_showing(plan: Plan) -> set[int]:
    """The LLM's, and those of synthesis that were tried or come next. Of too many, the fastest and their ancestors."""
    coming = sorted(plan.live("rules"), key=lambda each: -each.predicted)[:3]
    tried = [each for each in plan.strategies.values() if each.author == "llm" or plan.evidence[each.id].candidates]
    ranked = sorted(
        tried + coming or plan.strategies.values(), key=lambda each: -(plan.evidence[each.id].measured or 0)
    )
    lineages = (each.id for strategy in ranked for each in plan.lineage(strategy))
    shown: set[int] = set()
    while len(shown) < MOST_STRATEGIES and (number := next(lineages, None)):
        shown.add(number)
    return shown


def _branches(plan: Plan, strategy: Strategy, shown: set[int]) -> str:
    path = [each for each in plan.lineage(strategy) if each.id in shown and each.parent in shown][:DEEPEST]
    is_last = [each.id == max(shown.intersection(plan.children[each.parent])) for each in path]
    marks = [("└─ ", "   ") if last else ("├─ ", "│  ") for last in is_last]
    return "".join(pair[bool(i)] for i, pair in reversed(list(enumerate(marks))))


def _row(plan: Plan, strategy: Strategy) -> dict[str, Any]:
    evidence = plan.evidence[strategy.id]
    public = {name: value for name, value in asdict(strategy).items() if name not in ("recipe", "base", "is_reviewed")}
    found = {"best": evidence.best and evidence.best.id, "candidates": [each.id for each in evidence.candidates]}
    return {"id": strategy.id, **public, "measured": evidence.measured, **found}
