"""The reference as a candidate."""

from dataclasses import replace

from ..evaluators import Evaluation, Ratio, Timing

MUTATOR = "reference"


def at_eager_speed(evaluation: Evaluation) -> Evaluation:
    """The reference is eager, so whatever a timing finds between the two is noise. Eager's own time replaces it."""
    return replace(evaluation, timings=tuple(map(_as_eager, evaluation.timings)))


def _as_eager(timing: Timing) -> Timing:
    noise, seconds = timing.speedup["eager"].median, timing.seconds["eager"]
    others = {name: Ratio(r.median / noise, r.low / noise, r.high / noise) for name, r in timing.speedup.items()}
    return replace(
        timing,
        seconds=timing.seconds | {"kernel": seconds},
        speedup=others | {"eager": Ratio(1.0, 1.0, 1.0)},
        bound_share=timing.bound_share * timing.seconds["kernel"] / seconds,
    )
