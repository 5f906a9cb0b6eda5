"""What a store holds."""

from dataclasses import dataclass, field
from typing import Any

from ..evaluators import Evaluation


@dataclass(frozen=True)
class Proposal:
    """A kernel file from a mutator."""

    source: str
    mutator: str
    parents: tuple[int, ...] = ()
    summary: str = ""  # For people: what was tried.
    genes: dict[str, Any] = field(default_factory=dict)  # For mutators: how it was made, as JSON.


@dataclass(frozen=True)
class Candidate:
    """A stored proposal, without its source, and the latest evaluation of it."""

    id: int
    mutator: str
    parents: tuple[int, ...]
    summary: str
    genes: dict[str, Any]
    evaluation: Evaluation | None = None

    @property
    def fitness(self) -> float:
        return self.evaluation.fitness if self.evaluation else 0.0


@dataclass(frozen=True)
class Best:
    candidate: Candidate
    evaluation: Evaluation
    is_confirmed: bool  # Whether `evaluation` was made after the candidate had been chosen.


@dataclass(frozen=True)
class Call:
    """One exchange with an LLM."""

    model: str
    prompt: str
    reply: str
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    usd: float | None = None  # None if the price is unknown.
