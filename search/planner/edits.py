"""An LLM's edits to the plan. They are applied whole or not at all, and have no way to name a measurement."""

import contextlib
import json
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from ...archive import Plan, Strategy
from ...evaluators import AXES_BY_KIND, Cell
from ...mutators.llm.edits import Unusable
from ...mutators.llm.reply import answer_of

MOST_OPEN = 24
MOST_EDITS = 64
MOST_STARTS = 200  # Places in a reply where the JSON is looked for, from the last.
_START = re.compile(r"""\[\s*\{|\{\s*"edits"|^[ \t]*\[\s*\]""", re.MULTILINE)


def _cell(name: Any) -> Cell:
    words = [word.strip() for word in str(name).lower().split("/")]
    for axes in AXES_BY_KIND.values():
        with contextlib.suppress(ValueError):
            memory, compute, parallelism = (
                levels.index(word) for word, levels in zip(words, axes.values(), strict=True)
            )
            return memory, compute, parallelism
    raise ValueError("a cell is memory/compute/parallelism, with one level of each as listed above")


def _line(most: int) -> AfterValidator:
    return AfterValidator(lambda text: " ".join(text.split())[:most])


Title = Annotated[str, Field(pattern=r"\S"), _line(100)]
Text = Annotated[str, Field(pattern=r"\S"), _line(1500)]
Target = Annotated[Cell, BeforeValidator(_cell)]
Difficulty = Annotated[int, Field(ge=1, le=5)]
Predicted = Annotated[float, Field(ge=1e-3, le=1e6)]
Priority = Annotated[float, Field(ge=0, le=1)]


class _Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Insert(_Edit):
    op: Literal["insert"]
    id: str | int | None = None  # A name that later edits of the same reply can give as their parent.
    parent: int | str | None = None
    title: Title
    intent: Text
    cell: Target | None = None
    difficulty: Difficulty
    predicted: Predicted
    priority: Priority
    start: int | None = None


class Update(_Edit):
    op: Literal["update"]
    id: int
    title: Title | None = None
    intent: Text | None = None
    cell: Target | None = None
    difficulty: Difficulty | None = None
    predicted: Predicted | None = None
    priority: Priority | None = None
    start: int | None = None
    lesson: Text | None = None


class Prune(_Edit):
    op: Literal["prune"]
    id: int
    lesson: Text | None = None


Edit = Insert | Update | Prune
_EDITS = TypeAdapter(Annotated[list[Annotated[Edit, Field(discriminator="op")]], Field(max_length=MOST_EDITS)])


def edits_in(reply: str) -> list[Edit]:
    """Those of the last JSON list in the reply's answer. Raises Unusable."""
    answer, fault = answer_of(reply), "The reply holds no JSON list of edits."
    for match in list(_START.finditer(answer))[::-1][:MOST_STARTS]:
        try:
            found = json.JSONDecoder(strict=False).raw_decode(answer[match.start() :].lstrip())[0]
        except (ValueError, RecursionError) as error:
            fault = f"The edits are not valid JSON: {error}."
            continue
        try:
            return _EDITS.validate_python(found["edits"] if isinstance(found, dict) else found)
        except ValidationError as error:
            raise Unusable(" ".join(map(_fault, error.errors()[:5]))) from None
    raise Unusable(fault)


def _fault(error: Any) -> str:
    place = error["loc"]
    where = f"Edit {place[0] + 1}" + (f", {place[2]}" if len(place) > 2 else "") if place else "The edits"
    return f"{where}: {error['msg']}."


class Draft:
    """Edits to copies of the plan's strategies. `commit` alone touches the plan. Each method raises Unusable."""

    def __init__(
        self, plan: Plan, base: float, call: int, were_open: Collection[int], is_right: Callable[[int], bool]
    ) -> None:
        """`were_open` are the strategies that the prompt showed as open. Work on some may have begun since."""
        self._plan, self._base, self._call, self._were_open, self._is_right = plan, base, call, were_open, is_right
        self._changed: dict[int, Strategy] = {}
        self._names: dict[str, int] = {}
        self._next = len(plan.strategies) + 1

    def apply(self, edits: list[Edit]) -> None:
        for number, edit in enumerate(edits, 1):
            try:
                if not isinstance(edit, Prune) and edit.start is not None and not self._is_right(edit.start):
                    raise Unusable(f"start must be the number of a right candidate, and {edit.start} is not.")
                getattr(self, f"_{edit.op}")(edit)
            except Unusable as error:
                raise Unusable(f"Edit {number}: {error}") from None
        after = {live.id: live for live in self._plan.live("llm")} | self._changed
        if (count := sum(other.state == "open" for other in after.values())) > MOST_OPEN:
            raise Unusable(f"That would leave {count} open strategies, and the limit is {MOST_OPEN}. Prune some.")

    def commit(self) -> None:
        for number in sorted(self._changed):
            self._plan.save(self._changed[number])

    def _insert(self, edit: Insert) -> None:
        parent = None if edit.parent is None else self._find(edit.parent)
        if parent and parent.state == "pruned":
            raise Unusable(f"its parent {edit.parent} is pruned.")
        if edit.id is not None:
            if str(edit.id) in self._names:
                raise Unusable(f"the name {edit.id} is given twice.")
            self._names[str(edit.id)] = self._next
        guess = (edit.cell, edit.difficulty, edit.predicted, self._base, edit.priority, edit.start)
        self._changed[self._next] = Strategy(
            parent and parent.id, "llm", edit.title, edit.intent, *guess, {"call": self._call}, id=self._next
        )
        self._next += 1

    def _update(self, edit: Update) -> None:
        strategy = self._find(edit.id)
        changes = edit.model_dump(exclude={"op", "id"}, exclude_none=True)
        if strategy.state != "open":
            if (fixed := sorted(changes.keys() - {"priority", "lesson"})) and strategy.id not in self._were_open:
                raise Unusable(f"strategy {edit.id} is {strategy.state}, so its {fixed[0]} can no longer change.")
            changes = {name: value for name, value in changes.items() if name not in fixed}
        if "cell" in changes:
            changes["target"] = changes.pop("cell")
        if "predicted" in changes:
            changes["base"] = self._base
        self._changed[strategy.id] = replace(strategy, **changes)

    def _prune(self, edit: Prune) -> None:
        """What has closed stays closed, with its evidence."""
        top = self._find(edit.id)
        self._changed[top.id] = replace(top, lesson=edit.lesson or top.lesson)
        doomed = set(self._plan.family(top.id))
        for number in sorted(self._changed):
            doomed |= {number} if self._changed[number].parent in doomed else set()
        for strategy in map(self._get, doomed):
            if strategy.is_live:
                self._changed[strategy.id] = replace(strategy, state="pruned")

    def _find(self, name: int | str) -> Strategy:
        number = self._names.get(str(name))
        if number is None and re.fullmatch(r"[0-9]{1,9}", str(name)) and int(name) in self._plan.strategies:
            number = int(name)
        if number is None or (strategy := self._get(number)).author != "llm":
            raise Unusable(f"the plan has no strategy {name}.")
        return strategy

    def _get(self, number: int) -> Strategy:
        return self._changed.get(number) or self._plan.strategies[number]
