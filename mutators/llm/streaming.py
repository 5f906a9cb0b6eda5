"""Reading a reply as it is written, so that a time-out is for silence and not for length."""

import contextlib
import threading
import time
from typing import Any

from .models import MAX_REPLY


class Reading:
    """One request, on a thread of its own: a client's time-out is for each read, which a keep-alive satisfies."""

    def __init__(self, litellm: Any, messages: list[dict[str, Any]], options: dict[str, Any]) -> None:
        self.error: Exception | None = None
        self._litellm, self._messages, self._options = litellm, messages, options
        self._chunks: list[Any] = []
        self._whole: Any = None  # From a server that does not stream.
        self._characters, self._last_token = 0, time.monotonic()
        self._has_ended, self._is_abandoned = threading.Event(), False
        threading.Thread(target=self._read, name="llm reply", daemon=True).start()

    def wait(self, silence: float) -> bool:
        """Whether it came to its end, without an error and without `silence` seconds between two tokens."""
        while (left := self._last_token + silence - time.monotonic()) > 0:
            if self._has_ended.wait(left):
                return not self.error and self._characters <= MAX_REPLY
        self._is_abandoned = True
        return False

    @property
    def has_tokens(self) -> bool:
        return bool(self._characters)

    @property
    def response(self) -> Any:
        """All that has arrived. Where the server gave no usage, litellm counts the tokens."""
        return self._whole or self._litellm.stream_chunk_builder(list(self._chunks), self._messages)

    def _read(self) -> None:
        try:
            reply = self._litellm.completion(messages=self._messages, **self._options)
            http = getattr(getattr(reply, "completion_stream", None), "response", None)
            if not self._options.get("stream"):
                self._whole = reply
            elif http is not None and "application/json" in http.headers.get("content-type", ""):
                http.read()
                self._whole = self._litellm.ModelResponse(**http.json())
            else:
                with contextlib.closing(http) if http is not None else contextlib.nullcontext():
                    self._read_chunks(reply)
        except Exception as error:  # noqa: BLE001 - the caller decides what it means
            self.error = error
        self._has_ended.set()

    def _read_chunks(self, reply: Any) -> None:
        for chunk in reply:
            self._chunks.append(chunk)
            for delta in (choice.delta for choice in chunk.choices):
                if (text := _text_of(delta)).strip():
                    self._characters, self._last_token = self._characters + len(text), time.monotonic()
            if self._is_abandoned or self._characters > MAX_REPLY:
                return


def _text_of(delta: Any) -> str:
    functions = [call.function for call in getattr(delta, "tool_calls", None) or () if call.function]
    parts = [delta.content, getattr(delta, "reasoning_content", None)]
    return "".join(filter(None, parts + [function.arguments or function.name for function in functions]))
