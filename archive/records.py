"""What a store holds."""

from dataclasses import dataclass, field
from typing import Any, Literal

from ..evaluators import Cell, Evaluation
from ..evaluators.timing import load

Author = Literal["llm", "rules"]  # Of a strategy. The rules plan synthesis's moves.
SPECIALIST_LEAD = 1.03  # Over the best kernel on one workload, for another to be worth its place.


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
    def cell(self) -> Cell | None:
        return self.evaluation.cell if self.evaluation else None

    @property
    def is_from_llm(self) -> bool:
        return self.mutator.startswith("llm")

    @property
    def has_fault(self) -> bool:
        """Whether it was refused for something that a repair could mend. A duplicate was not."""
        return bool(self.evaluation and not self.fitness and not self.evaluation.twin)

    @property
    def load_warning(self) -> str | None:
        """What says that the machine was busy during its timing."""
        return next(filter(load.is_warning, self.evaluation.notes), None) if self.evaluation else None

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
    """One exchange with an LLM. It is stored before it is sent, and again before its reply is used."""

    purpose: Literal["mutate", "judge", "evolve", "plan", "agent", "rank"]
    model: str
    prompt: str  # Empty after an episode's first turn: the episode's earlier turns are sent.
    about: dict[str, Any] = field(default_factory=dict)  # What is needed to use the reply, as JSON.
    reply: str | None = None
    is_cut: bool = False  # The reply stopped early: at the token limit, or as `error` says.
    error: str | None = None
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    usd: float | None = None  # None if the price is unknown. Until the reply comes, what it is expected to cost.
    cached_tokens: int | None = None  # Of the prompt's, those that the provider had in its cache.
    message: dict[str, Any] | None = None  # A reply that calls tools, whole, as its provider wants it back.
    id: int = 0

    @property
    def new_tokens(self) -> int:
        """Those of the reply, and those of the prompt that were not cached."""
        return (self.prompt_tokens or 0) - (self.cached_tokens or 0) + (self.reply_tokens or 0)


@dataclass(frozen=True)
class Episode:
    """One agent's work with the tools, and the file that it works on."""

    mutator: str  # Of its candidates.
    about: dict[str, Any] = field(default_factory=dict)  # Its model and order, or its client's session, as JSON.
    source: str = ""  # The working file.
    base: int | None = None  # The candidate that the working file is, or was made from.
    summary: str = ""  # What the working file tries.
    candidates: tuple[int, ...] = ()
    turns: tuple[int, ...] = ()  # The calls that its model has answered.
    charged: int = 0  # Of the turns, how many have their cost in a candidate's genes.
    ending: str = ""  # Why it ended. Empty while it is open.
    report: str = ""  # What its agent said at the end.
    id: int = 0


@dataclass(frozen=True)
class ToolCall:
    """It is stored before it runs, and again with its result."""

    episode: int
    key: str  # The caller's name for it.
    name: str
    arguments: str  # JSON, unless the caller got that wrong.
    turn: int | None = None  # The call to an LLM that made it.
    result: str | None = None
    is_error: bool = False  # It was malformed, or could not be run. A kernel's fault is a result.
    candidate: int | None = None  # That it evaluated.
    id: int = 0


@dataclass(frozen=True)
class Variant:
    """One version of the guidance in an LLM's prompt."""

    parent: int | None
    note: str
    sections: dict[str, str]
    id: int = 0


@dataclass(frozen=True)
class Strategy:
    """A node of the plan. It holds no measurement: its evidence is the candidates that name it in their genes."""

    parent: int | None
    author: Author
    title: str
    intent: str
    target: Cell | None
    difficulty: int  # From 1 to 5.
    predicted: float  # The speed-up over eager. It is fixed once work begins.
    base: float  # The run's best fitness when that was predicted.
    priority: float  # From 0 to 1.
    start: int | None = None  # The candidate to start from, if not its parent's best.
    recipe: dict[str, Any] = field(default_factory=dict)  # For its author, as JSON.
    state: Literal["open", "active", "closed", "pruned"] = "open"
    lesson: str = ""
    is_reviewed: bool = False  # Whether its author has seen how it ended.
    id: int = 0

    @property
    def is_live(self) -> bool:
        return self.state in ("open", "active")
