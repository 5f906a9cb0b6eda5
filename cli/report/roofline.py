"""How near the best kernel and PyTorch come to the machine's peaks. All were timed in one measurement."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...evaluators import BASELINE_NAMES, Timing
from ..describe import duration
from .charts import BASELINE_COLOURS, CONFIRMED, QUIET, SEARCH, Figure, axis, figure, label, rule, trace
from .run import Run


def shares(run: Run) -> Figure | None:
    """As bars, which need no count of the arithmetic: only matrix products have one."""
    if not run.best or not (timings := run.best.evaluation.timings):
        return None
    bars = []
    for side, name, colour in _sides(run):
        timed = [(row, each) for row, each in enumerate(timings) if side in each.seconds]
        reached = [each.bound_share * each.seconds["kernel"] / each.seconds[side] for _, each in timed]
        rates = [_rate(each, side, run.rooflines.get(each.workload)) for _, each in timed]
        texts = [f"{share:.{1 if share < 0.1 else 0}%}, {rate}" for share, rate in zip(reached, rates, strict=True)]
        marks = {"marker": {"color": colour}, "text": texts, "textposition": "auto", "cliponaxis": False}
        marks |= {"insidetextfont": {"color": "black"}, "constraintext": "none"}
        places = {"x": reached, "y": [row for row, _ in timed], "orientation": "h", "hoverinfo": "skip"}
        bars.append({"type": "bar", "name": name, **places, **marks})
    names = [label(*each.workload.split(", ")) for each in timings]
    rows = {"tickvals": list(range(len(names))), "ticktext": names, "autorange": "reversed", "showgrid": False}
    reach = [0, 1.05 * max(1.0, *(share for each in bars for share in each["x"]))]
    across = axis("share of the roof", tickformat=".0%", range=reach)
    return figure(bars, across, rows, shapes=[rule("x", 1, "solid")], height=130 + 100 * len(timings), bargroupgap=0.12)


def classic(run: Run) -> Figure | None:
    """Arithmetic against its intensity, under a roof for each workload: bandwidth depends on what fits the caches."""
    timings = run.best.evaluation.timings if run.best else ()
    known = [(each, run.rooflines.get(each.workload, {})) for each in timings]
    known = [(timing, roof) for timing, roof in known if roof.get("flops") and roof.get("peak_flops")]
    if not known:
        return None
    intensities = [roof["flops"] / roof["bytes"] for _, roof in known]
    ridges = [roof["peak_flops"] / roof["bandwidth"] for _, roof in known]
    left, right, traces = min(intensities + ridges) / 8, max(intensities + ridges) * 8, []
    for (timing, roof), ridge in zip(known, ridges, strict=True):
        heights = [min(roof["peak_flops"], each * roof["bandwidth"]) / 1e9 for each in (left, ridge, right)]
        said = label(timing.workload, f"{roof['bandwidth'] / 1e9:,.0f} GB/s, {roof['peak_flops'] / 1e9:,.0f} GFLOP/s")
        look = {"line": {"color": QUIET, "width": 2}, "showlegend": not traces, "hovertext": said}
        traces.append(trace("roof", [left, ridge, right], heights, "lines", **look))
    for side, name, colour in _sides(run):
        timed = [(timing, roof) for timing, roof in known if side in timing.seconds]
        rates = [roof["flops"] / timing.seconds[side] / 1e9 for timing, roof in timed]
        said = [
            label(f"{name}: {rate:,.1f} GFLOP/s", each.workload) for (each, _), rate in zip(timed, rates, strict=True)
        ]
        places = [roof["flops"] / roof["bytes"] for _, roof in timed]
        traces.append(trace(name, places, rates, marker={"color": colour, "size": 10}, hovertext=said))
    return figure(traces, *(axis(title, type="log", tickformat=",~g") for title in ("FLOP for each byte", "GFLOP/s")))


def _sides(run: Run) -> Iterator[tuple[str, str, str]]:
    assert run.best
    how, colour = ("confirmed", CONFIRMED) if run.best.is_confirmed else ("unconfirmed", SEARCH)
    yield "kernel", f"#{run.best.candidate.id}, {how}", colour
    yield from zip(BASELINE_NAMES, BASELINE_NAMES.values(), BASELINE_COLOURS, strict=True)


def _rate(timing: Timing, side: str, roof: Mapping[str, Any] | None) -> str:
    seconds = timing.seconds[side]
    if not roof:
        return duration(seconds)
    work, unit = (roof["flops"], "GFLOP/s") if roof["limit"] == "arithmetic" else (roof["bytes"], "GB/s")
    return f"{duration(seconds)}, {work / seconds / 1e9:,.1f} {unit}"
