"""How much of its budget a run has used, over all resumes."""

import time

from ..archive import Store
from ..conf import BudgetConfig


class Budget:
    def __init__(self, limits: BudgetConfig, store: Store) -> None:
        self.limits = limits
        self.evaluations = store.count_evaluated()
        self.calls, usd = store.spending()
        self.usd = usd or 0.0
        self._began = time.monotonic() - store.get("seconds", 0.0)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_out_of_time(self) -> bool:
        return self.limits.minutes is not None and self.seconds >= 60 * self.limits.minutes

    def reached(self, evaluations_ahead: int = 0, calls_ahead: int = 0) -> str | None:
        """The limit that forbids more, counting the work that is under way. A call is taken to cost the average."""
        limits = self.limits
        if limits.evaluations is not None and self.evaluations + evaluations_ahead + calls_ahead >= limits.evaluations:
            return "budget.evaluations"
        if limits.usd is not None and self.usd * (1 + calls_ahead / max(1, self.calls)) >= limits.usd:
            return "budget.usd"
        return "budget.minutes" if self.is_out_of_time else None
