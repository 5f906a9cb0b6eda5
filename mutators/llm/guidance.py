"""The part of the prompt that evolves: a population of variants, scored by what their children gain."""

import heapq
import itertools
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from ...archive import Candidate, Variant
from ...evaluators import Kind
from .reply import answer_of

SECTIONS = ("philosophy", "strategies", "pitfalls", "analysis")
MAX_SECTION = 2500  # Characters.
WORST = -0.5  # Gains are logarithms of speed ratios. A failure counts as this, and no child as more than its opposite.
SPREAD = 0.3  # Of one child's gain.
RECENT = 20  # Children that count. Early parents are easier to beat, which would flatter old variants for ever.
POPULATION = 6
NEGLIGIBLE = 1e-4  # A smaller change of a score is not passed on to its heirs.

# Guidance is advice. It may not pose as the rules or the reply format, which stand outside it.
_OVERREACH = re.compile(r"^\s*#+ (The rules|Your reply|The task)|<{5,}|>{5,}|class\s+ModelNew", re.MULTILINE)


@dataclass(frozen=True)
class Score:
    uses: int
    mean: float  # The gain that a child is expected to make over its parent.
    error: float  # The standard error of that.


class Population:
    def __init__(self, variants: Iterable[Variant], candidates: Iterable[Candidate] = ()) -> None:
        self.variants: dict[int, Variant] = {}
        self.scores: dict[int, Score] = {}
        self._hopes: dict[int, float] = {}
        self._heirs: dict[int | None, list[int]] = defaultdict(list)
        self._gains: dict[int, dict[int, float]] = defaultdict(dict)  # By variant, then by the LLM's candidate.
        for variant in variants:
            self.add(variant)
        for candidate in candidates:
            self.tell(candidate)

    def add(self, variant: Variant) -> None:
        self.variants[variant.id] = variant
        self._heirs[variant.parent].append(variant.id)
        self._score(variant.id)

    def tell(self, candidate: Candidate) -> None:
        """Credit an LLM's candidate, or a setting that its parameters were tried at, to the variant behind it."""
        genes = candidate.genes
        if candidate.evaluation and "prompt" in genes:
            gain = min(-WORST, max(WORST, math.log(candidate.fitness / genes["base"]))) if candidate.fitness else WORST
            gains, idea = self._gains[genes["prompt"]], genes.get("idea", candidate.id)
            gains[idea] = max(gain, gains.get(idea, WORST))
            self._score(genes["prompt"])

    def ranked(self) -> list[Variant]:
        """By how good each surely is."""
        scores = self.scores
        return [self.variants[n] for n in sorted(scores, key=lambda n: scores[n].error - scores[n].mean)]

    def ask(self, rng: random.Random) -> Variant:
        """Thompson sampling among the most promising: each is drawn as often as it is likely to be the best."""
        alive = heapq.nlargest(POPULATION, self._hopes, key=self._hopes.__getitem__)
        return self.variants[max(alive, key=lambda n: rng.gauss(self.scores[n].mean, self.scores[n].error))]

    def _score(self, first: int) -> None:
        """The mean of its children, with its parent's score as one more. A variant is mostly its parent's text."""
        stale = [first]
        for number in stale:
            gains, parent, before = self._gains[number], self.variants[number].parent, self.scores.get(number)
            evidence = [*itertools.islice(reversed(gains.values()), RECENT), self.scores[parent].mean if parent else 0]
            self.scores[number] = score = Score(len(gains), fmean(evidence), SPREAD / math.sqrt(len(evidence)))
            self._hopes[number] = score.mean + score.error
            if before and abs(score.mean - before.mean) > NEGLIGIBLE:
                stale += self._heirs[number]


def first_variant(kind: Kind) -> Variant:
    name = "guidance_gpu.md" if kind == "gpu" else "guidance.md"
    text = (Path(__file__).with_name("templates") / name).read_text(encoding="utf-8")
    return Variant(None, "built in", _sections(text))


def variant_in(reply: str, parent: Variant) -> Variant | None:
    """`parent` with the sections that a reply rewrites. None if it rewrites none, or oversteps in any."""
    answer = answer_of(reply)
    changed = {name: text for name, text in _sections(answer).items() if text != parent.sections[name]}
    if not changed or any(len(text) > MAX_SECTION or _OVERREACH.search(text) for text in changed.values()):
        return None
    why = " ".join(_tagged("why", answer).split())[:300]
    return Variant(parent.id, f"{', '.join(changed)}: {why}".removesuffix(": "), parent.sections | changed)


def _sections(text: str) -> dict[str, str]:
    return {name: body for name in SECTIONS if (body := _tagged(name, text))}


def _tagged(name: str, text: str) -> str:
    """What the last such element holds."""
    closed = re.split(f"</{name}>", text, flags=re.IGNORECASE)[:-1]
    parts = (re.split(f"<{name}>", part, maxsplit=1, flags=re.IGNORECASE) for part in reversed(closed))
    return next((found[1].strip() for found in parts if found[1:]), "")
