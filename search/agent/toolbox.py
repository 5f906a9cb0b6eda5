"""What the tools do. All of it runs on the loop's thread: a tool that must wait is a generator, and yields a future."""

from collections.abc import Callable, Generator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from ...archive import Candidate, Episode, Proposal, Store, ToolCall
from ...archive.plan import NOISE
from ...conf import LlmConfig, UsageError, nearest
from ...evaluators import Job
from ...evaluators.cluster import Cluster
from ...mutators.llm.edits import Unusable, replaced
from ...mutators.llm.mutator import genes_for
from ...mutators.llm.prompt import Baselines, Setting, Shown, macros, render
from ...mutators.llm.reply import MAX_SUMMARY
from ..evaluations import Evaluations
from ..selection import Selection
from . import tools as t
from .tools import ToolError

AGENT = "llm_agent"
MAX_REPORT = 1000  # Characters.
MOST_STRATEGIES = 60

Steps = Generator[Future[Any], Any, str]


@dataclass
class _Running:
    call: ToolCall
    then: Callable[[ToolCall], None]


class Toolbox:
    def __init__(
        self,
        store: Store,
        cluster: Cluster,
        evaluations: Evaluations,
        selection: Selection,
        setting: Setting,
        config: LlmConfig,
    ) -> None:
        self._store, self._episodes, self._cluster, self._evaluations = store, store.episodes, cluster, evaluations
        self._selection, self._setting, self._config = selection, setting, config
        self._text, self._baselines = macros("results"), Baselines()
        self._baseline_profile: Future[Any] | None = None
        self._waiting: list[tuple[Future[Any], _Running, Steps]] = []

    def tell(self, candidate: Candidate) -> None:
        self._baselines.tell(candidate)

    def start(self, call: ToolCall, then: Callable[[ToolCall], None]) -> None:
        """`then` gets the call once its result is stored. One that a kill cut short can be started again."""
        self._advance(running := _Running(call, then), self._run(running), None)

    def go_on(self) -> None:
        """Continue the calls that have what they waited for."""
        while ready := next((entry for entry in self._waiting if entry[0].done() and not entry[0].exception()), None):
            self._waiting.remove(ready)
            future, running, steps = ready
            self._advance(running, steps, future.result())

    def is_untimed(self, episode: Episode) -> bool:
        return bool(episode.source) and self._store.find(episode.source) is None

    def _advance(self, running: _Running, steps: Steps, value: Any) -> None:
        try:
            self._waiting.append((steps.send(value), running, steps))
            return
        except StopIteration as stop:
            result, is_error = stop.value.strip(), False
        except (ToolError, Unusable) as error:
            result, is_error = f"Error: {error}", True
        running.then(self._episodes.save_call(running.call, result=result, is_error=is_error))

    def _run(self, running: _Running) -> Steps:
        episode = self._episodes.get(running.call.episode)
        match tool := t.parse(running.call.name, running.call.arguments):
            case t.WriteKernel(source=source, summary=summary):
                return self._write(episode, source, summary)
            case t.EditKernel():
                return self._edit(episode, tool)
            case t.CheckKernel():
                check = self._cluster.submit(Job(self._working_file(episode), "check"))
                return self._text.checked((yield self._evaluations.watch(check)))
            case t.TimeKernel():
                return (yield from self._time(running))
            case t.SweepKernel():
                return (yield from self._sweep(running))
            case t.ProfileKernel():
                return (yield from self._profile(episode, tool))
            case t.ProfileBaselines():
                self._baseline_profile = self._baseline_profile or self._cluster.profile_baselines()
                return self._text.baselines((yield self._evaluations.watch(self._baseline_profile)))
            case t.SubmitKernel():
                return (yield from self._submit(running, tool))
            case t.Finish(report=report):
                self._episodes.save(episode, ending="nothing is left to gain", report=report[:MAX_REPORT])
                return "The episode has ended."
        return self._read(tool)

    def _read(self, tool: t.Tool) -> str:
        setting = self._setting
        match tool:
            case t.ReadTask():
                context = {"setting": setting, "baselines": self._baselines, "best": self._best()}
                return render("task", 1 << 60, **context) or ""
            case t.ListElites():
                return self._text.elites(self._selection.grid.elites())
            case t.ReadCandidate(candidate=number):
                return self._text.candidate(self._shown(number))
            case t.ReadPlan():
                plan = self._store.plan(self._store.comparable())
                shown = [*plan.newest("llm"), *plan.newest("rules")][:MOST_STRATEGIES]
                return self._text.plan(plan.walk({strategy.id for strategy in shown}), plan.evidence)
        assert isinstance(tool, t.ReadDocs)
        documents = {page.name: page.text for page in setting.pages} | dict(setting.headers)
        if tool.name and tool.name not in documents:
            raise ToolError(f"There is no page or header {tool.name[:80]!r}. {nearest(tool.name[:80], documents)}")
        return documents.get(tool.name) or macros("parts").documents(replace(setting, chosen=())) or "There are none."

    def _write(self, episode: Episode, source: str, summary: str) -> str:
        source = source.replace("\r\n", "\n").lstrip("\ufeff")
        if not source.strip():
            raise ToolError("The file is empty. Give the whole Python file as `source`.")
        summary = " ".join(summary.split())[:MAX_SUMMARY] or episode.summary
        self._episodes.save(episode, source=source, summary=summary)
        return f"The working file has {len(source.splitlines())} lines."

    def _edit(self, episode: Episode, tool: t.EditKernel) -> str:
        if tool.candidate is not None:
            episode = replace(episode, source=self._shown(tool.candidate).source, base=tool.candidate)
        edited = replaced(self._working_file(episode), [(edit.old, edit.new) for edit in tool.edits])
        return self._write(episode, edited, tool.summary)

    def _time(self, running: _Running) -> Steps:
        episode = self._episodes.get(running.call.episode)
        own = running.call.candidate
        if not (number := own or self._store.find(self._working_file(episode))):
            own = number = self._add(running, episode)
        candidate = yield self._evaluations.result_of(number, is_urgent=episode.mutator != AGENT)
        if twin := candidate.evaluation.twin:
            candidate = yield self._evaluations.result_of(twin, is_urgent=episode.mutator != AGENT)
        running.call = replace(running.call, candidate=candidate.id)
        self._episodes.update(episode.id, base=candidate.id)
        return self._text.evaluated(candidate, self._best() or candidate, candidate.id != own)

    def _add(self, running: _Running, episode: Episode) -> int:
        self._require_evaluations(episode)
        parents, genes = (episode.base,) if episode.base else (), self._genes(episode)
        if (rival := self._rival(episode.base)) and episode.mutator != "submit":
            genes["paired_with"] = rival.id
        number = self._evaluations.add(Proposal(episode.source, episode.mutator, parents, episode.summary, genes)).id
        running.call = self._episodes.save_call(running.call, candidate=number)
        self._episodes.save(episode, candidates=(*episode.candidates, number), charged=len(episode.turns))
        return number

    def _sweep(self, running: _Running) -> Steps:
        if not self._setting.is_timed:
            raise ToolError("There is no device to time settings on. Leave them in CHOICES, to be tuned later.")
        is_new = self.is_untimed(self._episodes.get(running.call.episode))
        timing = yield from self._time(running)
        episode = self._episodes.get(running.call.episode)
        if not (parent := self._store.candidate(episode.base or 0)).fitness:
            return timing
        before = f"{timing.strip()}\n\n" if is_new else ""
        try:
            self._require_evaluations(episode)
            if episode.mutator == AGENT and not self._evaluations.has_budget:
                raise ToolError("The run has no evaluation left. Call finish, with your report.")
            if not (sweep := self._selection.sweep_of(parent)):
                raise ToolError("No setting is left to try. Declare PARAMS, and their other values in CHOICES.")
        except ToolError as error:
            raise ToolError(f"{error}\n\n{before}".strip()) from None
        genes = sweep.genes | self._genes(episode) | {"paired_with": parent.id}
        self._episodes.save(episode, charged=len(episode.turns))
        results, numbers = yield self._evaluations.sweep(replace(sweep, genes=genes), most=1)
        episode = self._episodes.get(episode.id)
        self._episodes.save(episode, candidates=(*episode.candidates, *numbers))
        ranked = sorted(zip(sweep.settings, results, strict=True), key=lambda pair: -pair[1].fitness)
        text = before + self._text.swept(ranked, self._selection.sweep_of(parent) is not None)
        for number in numbers:
            text += "\n" + self._adopted(episode, parent, (yield self._evaluations.result_of(number)))
        return text

    def _adopted(self, episode: Episode, parent: Candidate, best: Candidate) -> str:
        assert best.evaluation
        text = self._text.evaluated(best, self._best() or best).strip()
        paired = best.evaluation.over_parent
        if (paired.median if paired else best.fitness / parent.fitness) <= 1 + NOISE:
            return f"{text}\nThe working file keeps its PARAMS."
        self._episodes.update(episode.id, source=self._store.source(best.id), base=best.id)
        return f"{text}\nThe working file is now candidate {best.id}, with {best.summary}."

    def _profile(self, episode: Episode, tool: t.ProfileKernel) -> Steps:
        if tool.size > (most := max(1, len(self._setting.rooflines))):
            raise ToolError(f"size can be {most} at most.")
        source = self._working_file(episode) if tool.candidate is None else self._shown(tool.candidate).source
        breakdown = yield self._evaluations.watch(self._cluster.profile(source, tool.size - 1))
        return self._text.profiled(breakdown, tool.machine_code)

    def _submit(self, running: _Running, tool: t.SubmitKernel) -> Steps:
        episode = self._episodes.get(running.call.episode)
        if tool.source is not None:
            self._write(episode, tool.source, tool.report)
        text = yield from self._time(running)
        if not self._store.candidate(running.call.candidate or 0).fitness:
            return f"{text.strip()}\nMend it and submit again, or call finish."
        self._episodes.update(episode.id, ending="submitted", report=tool.report[:MAX_REPORT])
        return f"{text.strip()}\nThe episode has ended."

    def _genes(self, episode: Episode) -> dict[str, Any]:
        if episode.mutator != AGENT:
            return {"episode": episode.id}
        turns = list(map(self._store.transcript.call, episode.turns[episode.charged :]))
        return genes_for(episode.about, turns) | {"episode": episode.id, "call": episode.turns[-1]}

    def _rival(self, base: int | None) -> Candidate | None:
        """The nearest right ancestor, or else the run's best. Eager is timed anyway, so the reference is none."""
        parent = self._store.candidate(base) if base else None
        while parent and not parent.fitness:
            parent = self._store.candidate(parent.parents[0]) if parent.parents else None
        rival = parent or self._best()
        return rival if rival and self._setting.is_timed and not self._store.is_reference(rival.id) else None

    def _best(self) -> Candidate | None:
        return next(iter(self._selection.grid.elites()), None)

    def _require_evaluations(self, episode: Episode) -> None:
        if episode.mutator == AGENT and len(episode.candidates) >= self._config.agent_evaluations:
            raise ToolError("This episode has no evaluation left. Call finish, with your report.")

    def _working_file(self, episode: Episode) -> str:
        if not episode.source:
            raise ToolError("The working file is empty. Call write_kernel first, or edit_kernel with a candidate.")
        return episode.source

    def _shown(self, number: int) -> Shown:
        try:
            return Shown(self._store.candidate(number), self._store.source(number))
        except UsageError:
            raise ToolError("The run has no candidate of that number. list_elites names the best ones.") from None
