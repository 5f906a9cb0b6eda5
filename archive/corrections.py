"""Figures that a later timing has replaced, and the records that were made while they stood."""

import re
from dataclasses import replace

from sqlite_utils import Database

from .records import Candidate, Strategy

FALL = 0.8  # A figure that is timed again at less than this share of it was luck.

_SPEEDUP = re.compile(r"(?<![\w.])(\d{1,6}(?:\.(\d{1,6}))?)(?= ?(?:[x\N{MULTIPLICATION SIGN}](?! ?\d)(?!\w)|times\b))")
# A fitness of exactly one was not measured: it is the reference's, an unmeasured kernel's or a default.
_REPLACED = """
    SELECT old.candidate, old.fitness, new.fitness FROM evaluations new JOIN evaluations old USING (candidate, hardware)
    WHERE new.id IN (SELECT max(id) FROM evaluations GROUP BY candidate HAVING count(*) > 1)
        AND old.id < new.id AND old.fitness NOT IN (0, 1) AND new.fitness > 0
"""


class Corrections:
    """Records hold copies of a candidate's fitness, as the figure to beat. A copy is known by its exact value."""

    def __init__(self, db: Database) -> None:
        rows = db.execute(_REPLACED).fetchall()
        self._latest: dict[float, float] = {old: new for _, old, new in rows}
        self._lucky = {old: new for old, new in self._latest.items() if new < FALL * old}
        self.fallen: set[int] = {number for number, old, new in rows if new < FALL * old}  # Candidates.

    def of_candidate(self, candidate: Candidate) -> Candidate:
        if not self._latest:
            return candidate
        base = {"base": self._latest[base]} if (base := candidate.genes.get("base")) in self._latest else {}
        return replace(candidate, summary=self._in_text(candidate.summary), genes=candidate.genes | base)

    def of_strategy(self, strategy: Strategy) -> Strategy:
        """A prediction that was made as a gain over a lucky figure is that gain over the true one."""
        if not self._lucky:
            return strategy
        base = self._lucky.get(strategy.base, strategy.base)
        texts = {name: self._in_text(getattr(strategy, name)) for name in ("title", "intent", "lesson")}
        return replace(strategy, base=base, predicted=strategy.predicted * (base / strategy.base), **texts)

    def _in_text(self, text: str) -> str:
        """A model quotes what it was told, often rounded. A small whole number is more likely to be something else."""

        def corrected(found: re.Match[str]) -> str:
            digits = len(found[2] or "")
            true = [new for old, new in self._lucky.items() if f"{old:.{digits}f}" == found[1]]
            return f"{true[0]:.2f}" if true and len(found[1]) > 1 else found[1]

        return _SPEEDUP.sub(corrected, text) if self._lucky else text
