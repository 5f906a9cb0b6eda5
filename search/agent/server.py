"""The tool calls that other processes leave in the run's folder."""

import time
from functools import partial

from ...archive import Episode, Store, ToolCall
from ...archive.inbox import Inbox, Request, Result
from .toolbox import Toolbox

IDLE_SECONDS = 900.0  # After which a client that meant to go on is no longer waited for.


class Server:
    """A session's calls run one at a time. After its episode has ended, its next call begins another."""

    def __init__(self, store: Store, toolbox: Toolbox) -> None:
        self._log, self._toolbox, self._inbox = store.episodes, toolbox, Inbox(store.folder)
        self._running: dict[str, str] = {}  # By session, the request's key.
        self._done: list[tuple[Request, ToolCall]] = []
        self._expected_until: dict[str, float] = {}  # By session.

    @property
    def has_clients(self) -> bool:
        now = time.monotonic()
        return bool(self._running) or any(now < deadline for deadline in self._expected_until.values())

    def take_requests(self) -> None:
        for key, request in self._inbox.requests():
            if request.session in self._running:
                continue
            self._running[request.session] = key
            if not (call := self._log.find_call(key)):
                episode = self._log.open_in(request.session)
                episode = episode or self._log.save(Episode(request.mutator, {"session": request.session}))
                call = self._log.save_call(ToolCall(episode.id, key, request.name, request.arguments))
            if call.result is None:
                self._toolbox.start(call, partial(self._finished, request))
            else:
                self._finished(request, call)

    def send_results(self) -> None:
        """Once they are committed."""
        while self._done:
            request, call = self._done.pop()
            self._inbox.answer(call.key, Result(call.result or "", call.is_error, call.candidate))
            del self._running[request.session]
            self._expected_until[request.session] = time.monotonic() + (IDLE_SECONDS if request.stays else 0)

    def _finished(self, request: Request, call: ToolCall) -> None:
        if not request.stays and not self._log.get(call.episode).ending:
            self._log.update(call.episode, ending="its client left")
        self._done.append((request, call))
