"""Asking an LLM for a better kernel: a parent and its feedback go in, and a kernel file comes out."""

from dataclasses import dataclass

from ...archive import Call, Candidate, Proposal, Store
from .prompt import Setting, write_prompt
from .reply import kernel_in, summary_of
from .transport import Transport

__all__ = ["Llm", "Request", "Setting"]

RECENT_CHILDREN = 4


@dataclass(frozen=True)
class Request:
    prompt: str
    parents: tuple[int, ...]


class Llm:
    """`ask` reads the store, on the loop's thread. `answer` waits for the model, on any."""

    def __init__(self, transport: Transport, setting: Setting, store: Store) -> None:
        self._transport, self._setting, self._store = transport, setting, store

    def ask(self, parent: Candidate | None) -> Request:
        if parent is None:
            return Request(write_prompt(self._setting, None, "", []), ())
        children = self._store.children(parent.id, RECENT_CHILDREN)
        return Request(write_prompt(self._setting, parent, self._store.source(parent.id), children), (parent.id,))

    def answer(self, request: Request) -> tuple[Proposal, Call]:
        """Raises RunError if the model cannot be reached. A reply with no code gives an empty kernel file."""
        call = self._transport.send(request.prompt)
        return Proposal(kernel_in(call.reply), "llm", request.parents, summary_of(call.reply)), call
