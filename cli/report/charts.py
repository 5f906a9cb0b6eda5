"""Figures as plotly.js takes them. The page's script adds the colours of its theme."""

import html
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from ..terminal import one_line
from .run import Run, Step

T = TypeVar("T")
Figure = dict[str, Any]
Spent = Literal["evaluations", "minutes", "usd"]

# Each is legible on white and on black. Green is kept for what was confirmed.
SEARCH, CONFIRMED, QUIET, MARKED = "#3d85e0", "#14a06b", "#8b95a3", "#e08a2e"
BASELINE_COLOURS = QUIET, MARKED, "#c2503c", "#9563d6"  # In the order of their names.
MOST_POINTS = 1500  # Drawing more would take seconds, or WebGL, which needs a policy that allows `eval`.
SPENT_TITLES: dict[Spent, str] = {"evaluations": "evaluations", "minutes": "minutes", "usd": "dollars for LLM calls"}


def label(*lines: str) -> str:
    """plotly.js reads tags, links and entities in every label and tooltip, so all text passes through here."""
    return "<br>".join(html.escape(one_line(line, 90), quote=False) for line in lines if line)


def trace(name: str, x: Sequence[Any], y: Sequence[Any], mode: str = "markers", **more: Any) -> dict[str, Any]:
    """`customdata` holds the address that a click on each point opens."""
    hover = "text" if "hovertext" in more else "skip"
    return {"type": "scatter", "name": label(name), "x": x, "y": y, "mode": mode, "hoverinfo": hover, **more}


def figure(traces: Sequence[dict[str, Any]], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> Figure:
    return {"data": [each for each in traces if each["x"]], "layout": {"xaxis": x, "yaxis": y, **layout}}


def axis(title: str, **more: Any) -> dict[str, Any]:
    return {"title": {"text": title}, **more}


def speed_axis(title: str = "speed-up over eager") -> dict[str, Any]:
    return axis(title, ticksuffix="x", rangemode="tozero")


def spent_axis(spent: Spent) -> dict[str, Any]:
    return axis(SPENT_TITLES[spent], tickprefix="$" * (spent == "usd"), rangemode="tozero")


def rule(along: Literal["x", "y"], at: float, dash: str = "dot") -> dict[str, Any]:
    """A line across the whole chart, at that value of that axis."""
    other = "y" if along == "x" else "x"
    ends = {f"{along}0": at, f"{along}1": at, f"{other}0": 0, f"{other}1": 1, f"{other}ref": "paper"}
    return {"type": "line", "line": {"color": QUIET, "width": 1.5, "dash": dash}, **ends}


def total(run: Run, spent: Spent) -> float:
    return {"evaluations": run.evaluations, "minutes": run.seconds / 60, "usd": run.spent.known_usd}[spent]


def best_so_far(run: Run, spent: Spent, name: str, colour: str) -> dict[str, Any]:
    points = _points(run, name, run.records, spent, {"color": colour, "size": [6] * len(run.records) + [0]})
    for key in ("y", "hovertext", "customdata"):  # The last record lasts to the end.
        points[key] += points[key][-1:]
    points["x"].append(total(run, spent))
    points["marker"] |= {"opacity": 1, "line": {"width": 0}}
    points["cliponaxis"] = False
    return points | {"mode": "lines+markers", "line": {"shape": "hv", "color": colour, "width": 2}}


def progress(run: Run, spent: Spent) -> Figure:
    traces, top = [best_so_far(run, spent, "best figure so far", SEARCH)], max(1.0, run.records[-1].speed)
    if spent == "evaluations":
        ancestors = {each.id for each in run.lineage}
        sample = _spread(run.steps)
        name = "candidates" if len(sample) == len(run.steps) else f"{len(sample):,} of {len(run.steps):,} candidates"
        dots = {"color": QUIET, "size": 6 if len(sample) < 300 else 4, "opacity": 0.6}
        rings = {"color": MARKED, "size": 12, "symbol": "circle-open", "line": {"width": 1.5}}
        lineage = [each for each in run.steps if each.candidate in ancestors]
        traces = [_points(run, name, sample, spent, dots), *traces, _points(run, "lineage", lineage, spent, rings)]
    if run.best and run.best.is_confirmed and (ratio := run.best.evaluation.ratio("eager")):
        said = label(
            f"#{run.best.candidate.id}: {ratio.median:.2f}x, confirmed", f"{ratio.low:.2f} to {ratio.high:.2f}"
        )
        marks = {"marker": {"color": CONFIRMED, "size": 11, "symbol": "diamond"}, "cliponaxis": False}
        marks |= {"error_y": errors([ratio.median - ratio.low], [ratio.high - ratio.median], CONFIRMED)}
        marks |= {"hovertext": [said], "customdata": [run.link(run.best.candidate.id)]}
        traces.append(trace("confirmed", [total(run, spent)], [ratio.median], **marks))
        top = max(top, ratio.high)
    upwards = speed_axis() | {"range": [0, 1.08 * top]}  # The same against all that is spent.
    return figure(traces, spent_axis(spent), upwards, shapes=[rule("y", 1)], showlegend=spent == "evaluations")


def errors(below: Sequence[float], above: Sequence[float], colour: str) -> dict[str, Any]:
    return {"type": "data", "arrayminus": below, "array": above, "color": colour, "thickness": 1.2, "width": 3}


def forecasts(run: Run) -> Figure | None:
    """The plan's predictions against what was measured. Of too many, an even sample: the fastest would flatter it."""
    plan, traces = run.plan, []
    tried = _spread([(each, best) for each in plan.strategies.values() if (best := plan.evidence[each.id].best)])
    if not tried:
        return None
    for author, name, colour in (("rules", "synthesis", SEARCH), ("llm", "LLM", MARKED)):
        own = [(strategy, best) for strategy, best in tried if strategy.author == author]
        said = [
            label(each.title, f"predicted {each.predicted:.2f}x, measured {best.fitness:.2f}x") for each, best in own
        ]
        links, dots = [run.link(best.id) for _, best in own], {"color": colour, "size": 8, "opacity": 0.8}
        places = [each.predicted for each, _ in own], [best.fitness for _, best in own]
        traces.append(trace(name, *places, marker=dots, hovertext=said, customdata=links))
    ends = [0, 1.05 * max(max(each.predicted, best.fitness) for each, best in tried)]
    exact = trace("as predicted", ends, ends, "lines", line={"color": QUIET, "width": 1, "dash": "dot"})
    return figure([exact, *traces], speed_axis("predicted"), speed_axis("measured"))


def evolution(run: Run) -> Figure | None:
    """Each variant of the guidance with its score, and a line to its parent."""
    variants, scores, shown = run.population.variants, run.population.scores, run.variants
    if len(shown) < 2 or not run.steps:
        return None
    pairs = [(variants[number].parent, number, None) for number in shown if variants[number].parent in shown]
    ends = [number for pair in pairs for number in pair]
    descent = trace(
        "parent", ends, [number and scores[number].mean for number in ends], "lines", line={"color": QUIET, "width": 1}
    )
    doubts = [scores[number].error for number in shown]
    said = [label(f"variant {n}: {scores[n].mean:+.2f} in {scores[n].uses} uses", variants[n].note) for n in shown]
    marks = {"marker": {"color": SEARCH, "size": 9}, "error_y": errors(doubts, doubts, SEARCH), "hovertext": said}
    points = trace("variant", shown, [scores[number].mean for number in shown], **marks)
    numbers = axis("variant", **{"dtick": 1} if shown[-1] < 12 else {})
    return figure([descent, points], numbers, axis("a child's gain (log)"), shapes=[rule("y", 0)], showlegend=False)


def _spread(points: list[T]) -> list[T]:
    return points[:: max(1, math.ceil(len(points) / MOST_POINTS))]


def _points(run: Run, name: str, steps: Sequence[Step], spent: Spent, marker: dict[str, Any]) -> dict[str, Any]:
    made = [(step, run.candidates[step.candidate]) for step in steps]
    return trace(
        name,
        [getattr(step, spent) for step in steps],
        [round(step.speed, 4) for step in steps],
        marker=marker,
        hovertext=[label(f"#{each.id}: {step.speed:.2f}x, by {each.mutator}", each.summary) for step, each in made],
        customdata=[run.link(step.candidate) for step in steps],
    )
