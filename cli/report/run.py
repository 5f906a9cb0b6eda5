"""What a report shows of one run."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ...archive import Best, Candidate, Plan, Store
from ...archive.history import Bill, Event, Yield
from ...archive.transcript import Spending
from ...mutators.llm.guidance import Population
from ...tasks import TaskSpec
from ..describe import speed_on
from ..failures import Failure, grouped
from ..heat import HeatMap
from ..prompts import population_of

MOST_VARIANTS = 40
# A report is passed around, and these name the user's files and servers.
_PRIVATE = {"task", "run_dir", "start_from", "api_base", "command", "models", "prompts_from", "address", "file"}


@dataclass(frozen=True)
class Step:
    """A right candidate's first figure on the run's present hardware, and what had been spent by then."""

    candidate: int
    speed: float
    evaluations: int
    minutes: float
    usd: float


@dataclass(frozen=True)
class Run:
    key: str  # Begins the addresses of its parts in the page.
    folder: Path
    task: TaskSpec
    options: dict[str, str]  # As they are typed.
    hardware: str | None
    ending: str | None
    seconds: float
    evaluations: int
    best: Best | None
    grid: HeatMap
    candidates: dict[int, Candidate]
    steps: list[Step]
    plan: Plan
    population: Population
    failures: list[Failure]
    spent: Spending
    bills: list[Bill]
    yields: list[Yield]
    rooflines: dict[str, dict[str, Any]]  # By workload.

    @classmethod
    def of(cls, store: Store, key: str) -> Self:
        """A live run is not held up by a lock. Records only refer to earlier ones, which are therefore read later."""
        hardware, best, elites = store.get("hardware"), store.best(), store.elites()
        events = store.history.events()
        candidates = {each.id: each for each in store.candidates()}
        arrivals = [candidates[number] for number in dict.fromkeys(each.candidate for each in events)]
        comparable = [each for each in arrivals if each.evaluation and each.evaluation.hardware in ("", hardware)]
        refusals = {each.id: each.evaluation for each in arrivals if each.evaluation and not each.fitness}
        return cls(
            key=key,
            folder=store.folder,
            task=TaskSpec.from_dict(store.get("task")),  # Without its stored tensors, which can be large.
            options=dict(_flat(store.get("config"))),
            hardware=hardware,
            ending=store.get("finished"),
            seconds=store.seconds,
            evaluations=len({each.candidate for each in events if each.purpose != "duplicate"}),
            best=best,
            grid=HeatMap.of(store, elites),
            candidates=candidates,
            steps=list(_steps(events, candidates, store.history.dollars_until(), hardware)),
            plan=store.plan(comparable),
            population=population_of(store, comparable),
            failures=grouped(refusals),
            spent=store.transcript.spending(),
            bills=store.history.bills(),
            yields=store.history.yields(),
            rooflines={each["workload"]: each for each in store.get("rooflines", [])},
        )

    @cached_property
    def records(self) -> list[Step]:
        """The steps that beat all before them."""
        records: list[Step] = []
        for step in self.steps:
            records += [step] * (not records or step.speed > records[-1].speed)
        return records

    @cached_property
    def lineage(self) -> list[Candidate]:
        """The best candidate, its first parent, and so on."""
        found = [self.best.candidate] if self.best else []
        while found and found[-1].parents:
            found.append(self.candidates[found[-1].parents[0]])
        return found

    @cached_property
    def variants(self) -> list[int]:
        """Those of the guidance that are shown. Of too many, the first and the surest."""
        ranked = [each.id for each in self.population.ranked()]
        return sorted({*ranked[: MOST_VARIANTS - 1], min(ranked)}) if ranked else []

    @property
    def confirmed(self) -> int | None:
        """The one candidate whose figure can be quoted."""
        return self.best.candidate.id if self.best and self.best.is_confirmed else None

    @property
    def elsewhere(self) -> set[str]:
        """Other hardware that some of its candidates were timed on."""
        evaluations = (each.evaluation for each in self.candidates.values())
        return {each.hardware for each in evaluations if each and each.timings} - {self.hardware or ""}

    @property
    def has_dollars(self) -> bool:
        return bool(self.spent.usd)

    def link(self, candidate: int) -> str:
        return f"#{self.key}-c{candidate}"


def without_server(model: str) -> str:
    """A model that several servers offer has its server's address in its name."""
    return model.partition("@http")[0]


def _steps(
    events: list[Event], candidates: Mapping[int, Candidate], dollars: Mapping[int, float], hardware: str | None
) -> Iterator[Step]:
    """Calls have no time of their own, so a candidate is charged with all that were started before its own."""
    counted, placed, usd = set(), set(), 0.0
    for event in events:
        candidate = candidates[event.candidate]
        usd = max(usd, dollars.get(candidate.genes.get("call", 0), 0.0))
        counted |= {candidate.id} if event.purpose != "duplicate" else set()
        is_first = event.hardware == hardware and event.purpose != "confirm" and candidate.id not in placed
        if is_first and event.fitness and speed_on(hardware, candidate):
            placed.add(candidate.id)
            yield Step(candidate.id, event.fitness, len(counted), event.seconds / 60, usd)


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif name not in _PRIVATE or prefix == "sizes.":
            yield prefix + name, value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
