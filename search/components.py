"""Putting a search's components together, as the options say."""

from collections.abc import Callable, Sequence

from ..archive import Store
from ..archive.memory import Situation
from ..conf import Config
from ..evaluators.cluster import Cluster
from ..mutators.llm.mutator import Llm
from ..mutators.surrogate import Surrogate
from ..mutators.synthesis import Structures, Synthesis
from ..mutators.tuner import Tuner
from .planner.lessons import Lessons
from .planner.llm_author import LlmAuthor
from .planner.planner import Planner
from .planner.rule_author import Beliefs, RuleAuthor
from .selection import Selection


class Components:
    """All are empty until the loop tells them the run's candidates."""

    def __init__(
        self,
        store: Store,
        config: Config,
        cluster: Cluster,
        structures: Structures,
        llm: Llm | None,
        note: Callable[[str], None],
    ) -> None:
        device = cluster.device
        rooflines = device.rooflines  # With no device there are none, and nothing to plan by or learn from.
        surrogate = Surrogate(store) if config.search.surrogate and rooflines else None
        per_sweep = config.search.settings_per_sweep if device.target.can_time else 1
        tuner, plan = Tuner(store, cluster.search_space, surrogate, per_sweep), store.plan()
        planner, recalled, self._lessons = None, [], None
        if config.search.plan_share and rooflines:
            situation = Situation(rooflines[0].operator, rooflines[0].limit, device.hardware, device.target.backend)
            self._lessons = Lessons(store, config.memory, situation, note)
            recalled = self._lessons.recall()
            rules = RuleAuthor(store, plan, structures, Beliefs(rooflines, recalled), tuner, surrogate)
            planner = Planner(store, plan, rules, config.search)
        mutators = {"synthesis": Synthesis(structures, store)}
        models: Sequence[str] = list(llm.models) if llm else []
        self.selection = Selection(store, config, structures.seeds(), tuner, mutators, models, planner, surrogate)
        self.llm_author = planner and llm and LlmAuthor(store, planner, self.selection.grid, llm, recalled)

    def remember(self) -> None:
        """Leave what the plan has shown in the memory, once the winner is confirmed."""
        if self._lessons:
            self._lessons.leave()
