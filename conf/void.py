"""Options that the other options, or the machine, leave with no effect."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from operator import attrgetter

from .schema import Config, LlmConfig

_LLM = [f"llm.{option.name}" for option in fields(LlmConfig) if option.name not in ("model", "models", "command")]
_AGENT = ["llm.agent_turns", "llm.agent_evaluations", "llm.agent_usd"]
_PLANNER = ["memory.enabled", "memory.file", "search.strategies", "search.patience"]
_TIMING = ["search.plan_share", "search.surrogate", "search.settings_per_sweep", "llm.judge", "llm.evolve_every"]
_TIMING += ["llm.rank", "eval.baselines", "eval.against", "eval.cuda_graphs", "eval.nsight"]


def void_options(config: Config, given: Collection[str] = (), device: str | None = None) -> list[str]:
    """A sentence for each that is set: among the `given` keys, or not at its default.

    `device` is what kernels are timed on, once that is known: "cpu", "gpu" or "none".
    """
    reasons: dict[str, str] = {}
    for keys, reason in _rules(config, device):
        for key in keys:
            value, default = map(attrgetter(key), (config, Config()))
            if value != default or (key in given and value is not None):
                reasons.setdefault(key, reason)
    return [f"{key} has no effect {reason}." for key, reason in reasons.items()]


def _rules(config: Config, device: str | None) -> Iterator[tuple[Sequence[str], str]]:
    llm, search = config.llm, config.search
    if not llm.enabled:
        keys = [*_LLM, "budget.usd", "budget.calls", "budget.tokens", "search.settings_per_idea", "search.strategies"]
        yield keys, "with no LLM: set llm.model or llm.command"
    elif not llm.endpoints:
        keys = ["llm.temperature", "llm.max_tokens", "llm.reasoning_effort"]
        yield keys, "on the replies of llm.command: pass it to the command instead"
        yield ["llm.agent", *_AGENT], "with llm.command, which calls no tools. A coding agent can use `kernelqd mcp`"
    elif all(server != llm.api_base for _, server in llm.endpoints):
        yield ["llm.api_base"], "where every model names its own server"
    if not llm.agent:
        yield _AGENT, "with llm.agent=false"
    if not search.plan_share:
        yield _PLANNER, "with search.plan_share=0: only the planner uses it"
    if not config.memory.enabled:
        yield ["memory.file"], "with memory.enabled=false"
    if search.islands == 1:
        yield ["search.migrate_every"], "with search.islands=1"
    if device == "none":
        yield [*_PLANNER, *_TIMING], "while there is no GPU to time kernels on"
    if device == "cpu":
        yield ["eval.nsight"], "on the CPU"
    if device in ("cpu", "none") and config.cluster.kind == "local":
        yield ["cluster.devices", "cluster.patience"], "with cluster=local and no GPU in use"
