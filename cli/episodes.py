"""`inspect episodes`: what agents did with the tools."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import asdict, replace

from ..archive import Call, Candidate, Episode, Store, ToolCall
from .describe import outcome
from .terminal import one_line, print_json, print_table, say


def print_episodes(store: Store, as_json: bool) -> None:
    episodes, hardware = store.episodes.all(), store.get("hardware")
    if as_json:
        print_json([_in_full(store, episode) for episode in episodes])
        return
    if not episodes:
        say("No agent has used the tools so far.")
        return

    def cells(episode: Episode) -> list[str]:
        best = max(map(store.candidate, episode.candidates), key=lambda made: made.fitness, default=None)
        counts = len(episode.turns), len(store.episodes.calls(episode.id)), len(episode.candidates)
        result = f"{best.id}: {outcome(hardware, best)}" if best else ""
        ending = one_line(f"{episode.ending or 'open'}. {episode.report}", 400)
        return [str(episode.id), episode.mutator, *map(str, counts), result, ending]

    print_table(["id", "by", "turns", "tool calls", "candidates", "best", "ending"], map(cells, episodes))
    say("`inspect RUN ID` shows a candidate's episode, up to that candidate.", "dim")


def as_one_call(store: Store, episode: Episode, candidate: Candidate) -> Call | None:
    """An episode's first prompt, with all that followed up to `candidate` as its reply. None for an outside agent."""
    if not (turns := [store.transcript.call(turn) for turn in episode.turns if turn <= candidate.genes["call"]]):
        return None
    calls, costs = store.episodes.calls(episode.id), [turn.usd for turn in turns]
    parts = [part for turn in turns for part in _in_words(turn, [call for call in calls if call.turn == turn.id])]
    usd = None if None in costs else sum(filter(None, costs))
    return replace(turns[0], reply="\n\n".join(filter(None, parts)), usd=usd, message=None)


def _in_words(turn: Call, calls: list[ToolCall]) -> Iterator[str]:
    yield turn.reply or ""
    for call in calls:
        arguments = call.arguments
        with contextlib.suppress(ValueError, AttributeError, RecursionError):
            arguments = "\n".join(f"{name}: {value}" for name, value in json.loads(arguments).items())
        yield f"## {call.name}\n{arguments}".strip()
        yield "\n".join(f"> {line}" for line in (call.result or "No result yet.").split("\n"))


def _in_full(store: Store, episode: Episode) -> dict[str, object]:
    own = {name: getattr(episode, name) for name in ("id", "mutator", "candidates", "report")}
    about = {"model": episode.about.get("model"), "strategy": episode.about.get("order", {}).get("strategy")}
    calls = list(map(asdict, store.episodes.calls(episode.id)))
    return own | about | {"turns": len(episode.turns), "ending": episode.ending or None, "tool_calls": calls}
