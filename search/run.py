"""Starting and resuming a run. The store is the only state, so the two differ only in how they come by one."""

import itertools
import re
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from ..archive import Proposal, Store
from ..archive.folder import require_free
from ..archive.grid import Grid
from ..conf import Config, UsageError, read_python
from ..conf.compose import to_yaml
from ..evaluators.backends import load_backend
from ..evaluators.cluster import Cluster, LocalCluster
from ..evaluators.isolation.sandbox import missing_protections
from ..mutators.llm import Llm, Setting
from ..mutators.llm.transport import Transport, connect
from ..mutators.synthesis import Synthesis
from ..mutators.tuner import Tuner
from ..tasks import TaskSpec
from ..tasks.task import Task
from .budget import Budget
from .finals import confirm, measure_again
from .loop import Listener, Loop
from .selection import Selection

RUNS = Path("runs")
TUNER_SHARE = 0.6  # The rest of the mutations change the structure.


class Run:
    """Making one checks the task, the machine and the options. A new run's folder appears only if all are sound."""

    def __init__(self, spec: TaskSpec, config: Config, listener: Listener, store: Store | None = None) -> None:
        self._config, self._listener = config, listener
        folder = Path(config.run_dir).expanduser() if config.run_dir else None
        if folder and not store:
            require_free(folder)
        self._starts = [each for path in config.start_from for each in _starting_points(Path(path).expanduser())]
        self._transport = _transport(config)
        listener.stage(f"Checking the task {spec.name}")
        self._cluster: Cluster = LocalCluster(spec, config)
        try:
            self.store = store or Store.create(folder or _new_folder(spec.name), config, spec)
        except BaseException:
            self._cluster.close()
            raise

    def close(self) -> None:
        if self._transport:
            self._transport.close()
        self._cluster.close()

    def search(self) -> None:
        """Raises RunError if it cannot go on. Whenever it stops, all that it had is in the store."""
        store, config, listener, cluster = self.store, self._config, self._listener, self._cluster
        budget = Budget(config.budget, store)
        with store.atomic():
            for proposal in self._starts:
                if store.find(proposal.source) is None:
                    store.add_candidate(proposal)
            store.set(config=asdict(replace(config, start_from=[])), finished=None)
        (store.folder / "config.yaml").write_text(to_yaml(config), encoding="utf-8")
        for text in missing_protections():
            listener.note(text)
        self._settle_hardware(budget)

        listener.stage("Tracing the reference")
        task = Task(store.task)
        synthesis = Synthesis(task.workloads()[0], store)
        if synthesis.obstacle:
            hint = "" if self._transport else " Only an LLM can improve on it: set llm.model."
            listener.note(f"The search starts from the reference itself, since {synthesis.obstacle}.{hint}")
        grid = Grid(store.elites())
        mutators = {Tuner(store, cluster.search_space): TUNER_SHARE, synthesis: 1 - TUNER_SHARE}
        selection = Selection(store, grid, synthesis.seeds(), mutators, config.seed)
        llm = Llm(self._transport, self._setting(task), store) if self._transport else None

        listener.stage("Searching")
        try:
            ending = Loop(store, cluster, grid, selection, budget, llm, config.llm.concurrency, listener).search()
        finally:
            store.set(seconds=budget.seconds)
        confirm(store, cluster, budget, listener)
        if best := store.best():
            (store.folder / "best.py").write_text(store.source(best.candidate.id), encoding="utf-8")
        store.set(finished=ending)

    def _settle_hardware(self, budget: Budget) -> None:
        """Times from different hardware never compete for a cell."""
        store, hardware = self.store, self._cluster.hardware
        if store.get("hardware", hardware) != hardware:
            self._listener.note(f"The run was on {store.get('hardware')}, so its elites are measured again.")
            measure_again(store.elites(), store, self._cluster, budget)
        store.set(hardware=hardware)

    def _setting(self, task: Task) -> Setting:
        spec, guidance = task.spec, load_backend(self._config.backend).guidance()
        return Setting(spec.text, spec.helpers, spec.dtype, task.instructions, self._cluster.hardware, guidance)


def _transport(config: Config) -> Transport | None:
    transport = connect(config.llm) if config.llm.enabled else None
    if transport and config.budget.usd is not None and not transport.has_price:
        raise UsageError(f"The price of {transport.name} is unknown, so budget.usd could not be kept. Leave it out.")
    return transport


def _starting_points(path: Path) -> Iterator[Proposal]:
    if not path.is_dir():
        yield Proposal(read_python(path, "kernel file"), "start", summary=path.name)
        return
    with Store.open(path) as other:
        for elite in other.elites():
            yield Proposal(other.source(elite.id), "start", summary=f"candidate {elite.id} of {path.name}")


def _new_folder(task: str) -> Path:
    stem = re.sub(r"[^\w-]+", "_", task) + time.strftime("-%Y%m%d-%H%M%S")
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(RUNS / name for name in names if not (RUNS / name).exists())
