"""Trying other values for the parameters that a kernel file declares."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..archive import Candidate, Proposal, Store
from ..archive.settings import SweptSetting
from ..evaluators import SearchSpace, SettingResult
from .params import Tunable, tunable
from .surrogate import Surrogate, Traits, traits_of

NEARNESS = 1.5  # How strongly settings near the best ones are preferred.
STRAYING = 0.08  # The logarithm of the speed that is expected to be lost with each unit of distance from an elite.
SHORTLIST = 48  # Of the nearest settings, for the surrogate to rank.
KEPT = 256  # Families. An older one's settings are looked up again when they are needed.
LASTING = 0.03  # An order of a parent's settings is used until the run has grown by this share.

Setting = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class SweepProposal(Proposal):
    """Several settings of one file, of which the best become candidates. Its own text is the first's."""

    file: Tunable
    settings: tuple[Setting, ...]

    def at(self, setting: Setting) -> Proposal:
        return Proposal(self.file.at(setting), self.mutator, self.parents, _changes(self.file, setting), self.genes)


class Tuner:
    """Climbs from an elite: the most promising of the near settings first, and in the end every one that is allowed."""

    def __init__(
        self,
        store: Store,
        search_space: Callable[[str], SearchSpace],
        surrogate: Surrogate | None = None,
        settings_per_sweep: int = 1,
    ) -> None:
        self._store, self._search_space, self._surrogate = store, search_space, surrogate
        self.settings_per_sweep = settings_per_sweep
        self._families: dict[str, _Family] = {}

    def vary(self, parent: Candidate, rng: np.random.Generator, most: int | None = None) -> Proposal | None:
        """A sweep of up to `most` settings. One setting alone needs none."""
        sweep = self.sweep(parent, rng, most)
        return sweep if not sweep or sweep.settings[1:] else sweep.at(sweep.settings[0])

    def sweep(self, parent: Candidate, rng: np.random.Generator, most: int | None = None) -> SweepProposal | None:
        if not (file := tunable(source := self._store.source(parent.id))):
            return None
        family = self._family(file, source)
        if not family.untried.any():
            return None
        current = file.params or family.space.params
        genes = {name: gene for name, gene in parent.genes.items() if name == "schedule"}
        now = self._store.count_candidates()
        if family.parent != parent.id or now > family.ordered_at * (1 + LASTING):
            family.parent, family.ordered_at = parent.id, now
            family.order = self._order(family, current, partial(traits_of, genes, file.family), rng)
        count = min(most or self.settings_per_sweep, self.settings_per_sweep)
        if not (settings := tuple(itertools.islice(self._untried(family, file, current), count))):
            return None
        first = file.at(settings[0]), "tuner", (parent.id,), _changes(file, settings[0]), genes
        return SweepProposal(*first, file=file, settings=settings)

    def start(self, sweep: SweepProposal) -> None:
        """Its settings are not proposed again."""
        self._family(sweep.file, sweep.source).swept.update(map(_key, sweep.settings))

    def finish(self, sweep: SweepProposal, results: Sequence[SettingResult]) -> None:
        """Store what it found, and learn from it."""
        family = self._family(sweep.file, sweep.source)
        for params, result in zip(sweep.settings, results, strict=True):
            setting = self._store.settings.add(SweptSetting(sweep.parents[0], sweep.file.family, params, result))
            family.tell(setting)
            if self._surrogate:
                self._surrogate.tell_setting(setting)
        family.ordered_at = 0

    def _family(self, file: Tunable, source: str) -> "_Family":
        family = self._families.pop(file.family, None)
        family = family or _Family(self._search_space(source), self._store.settings.of_family(file.family))
        self._families[file.family] = family
        if len(self._families) > KEPT:
            del self._families[next(iter(self._families))]
        return family

    def _untried(self, family: "_Family", file: Tunable, current: Setting) -> Iterator[Setting]:
        seen = {_key(current)}  # A large space is a sample, in which a setting may come twice.
        for number in family.order[family.untried[family.order]]:
            key = _key(setting := family.space[number])
            if key in seen or key in family.swept or self._store.find(file.at(setting)) is not None:
                family.untried[number] = False
            else:
                seen.add(key)
                yield setting

    def _order(
        self, family: "_Family", current: Setting, traits: Callable[[Setting], Traits], rng: np.random.Generator
    ) -> np.ndarray:
        """Each workload's best setting draws the search to itself, as the parent's does."""
        centres = [current, *(setting for _, setting in family.best.values())]
        distances, numbers = np.min(list(map(family.distances, centres)), axis=0), np.flatnonzero(family.untried)
        order = numbers[np.argsort(NEARNESS * distances[numbers] - rng.gumbel(size=len(numbers)))]
        if self._surrogate:
            near = order[:SHORTLIST]
            family.traits |= {n: traits(family.space[n]) for n in near.tolist() if n not in family.traits}
            kernels = [family.traits[n] for n in near.tolist()]
            order[:SHORTLIST] = near[self._surrogate.rank(kernels, rng, STRAYING * distances[near])]
        return order


class _Family:
    """The settings of the files that differ in PARAMS alone, and the order to try them in from the latest parent."""

    def __init__(self, space: SearchSpace, swept: Iterable[SweptSetting]) -> None:
        self.space, self.untried = space, np.ones(len(space), bool)
        self.swept: set[str] = set()
        self.best: dict[str, tuple[float, Setting]] = {}  # By workload, with its speed-up in a sweep.
        self.traits: dict[int, Traits] = {}
        self.parent, self.ordered_at, self.order = 0, 0, np.empty(0, int)
        for setting in swept:
            self.tell(setting)

    def tell(self, setting: SweptSetting) -> None:
        self.swept.add(_key(setting.params))
        for workload, speedup in setting.result.speedups.items():
            if workload not in self.best or speedup > self.best[workload][0]:
                self.best[workload] = speedup, setting.params

    def distances(self, current: Mapping[str, Any]) -> np.ndarray:
        """To each setting: one for each parameter that differs, and a little more for each choice between."""
        total = np.zeros(len(self.space))
        columns = np.asarray(self.space.indices).astype(int).reshape(len(total), -1).T
        for (name, values), indices in zip(self.space.choices.items(), columns, strict=True):
            steps = abs(indices - values.index(current[name])) if current.get(name) in values else 1
            total += (steps > 0) + steps / 3
        return total


def _changes(file: Tunable, setting: Setting) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting.items() if value != file.params.get(name))


def _key(setting: Setting) -> str:
    return json.dumps(setting, sort_keys=True, default=repr)
