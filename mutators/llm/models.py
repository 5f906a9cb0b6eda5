"""What a model is to the search, and the choice among the kinds there are."""

import json
import math
import os
import re
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...archive import Call
from ...conf import LlmConfig, RunError

DEFAULT_CONTEXT = 64_000
CHARACTERS_PER_TOKEN = 3  # Of code, rounded down. Counting exactly would need each model's tokenizer.
MAX_REPLY = 2 << 20  # Characters; the rest is dropped.
LONGEST_PAUSE = 30.0
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


class Outage(Exception):
    """A failure that may pass. `wait` is what the server asked for, and `attempts` caps how often to try."""

    def __init__(self, cause: str, wait: float | None = None, attempts: float = math.inf) -> None:
        super().__init__(cause)
        self.wait, self.attempts = wait, attempts


@dataclass(frozen=True)
class Conversation:
    """What an agent's turn sends in place of a prompt, in OpenAI's format."""

    messages: Sequence[dict[str, Any]]
    tools: Sequence[dict[str, Any]]

    @property
    def tokens(self) -> int:
        return tokens_in(json.dumps([self.messages, self.tools], ensure_ascii=False))


class Model(ABC):
    has_tools = False  # Until it refuses them, or ignores them.

    def __init__(self, name: str, config: LlmConfig, context: int | None, price: list[float] | None) -> None:
        self.name, self._config = name, config
        self.price = price if price is not None else config.price  # Dollars for a million tokens in, and out.
        self.has_listed_price = price is not None
        context = config.context or context or DEFAULT_CONTEXT
        self.room = context - min(
            config.max_tokens or 8192, context // (2 if config.max_tokens else 3)
        )  # For a prompt.
        self.shared_start = ""  # Of every prompt in the run.
        self._closed = threading.Event()

    @abstractmethod
    def _attempt(self, call: Call, conversation: Conversation | None) -> Call:
        """Raises Outage, or RunError for what another attempt cannot mend."""

    def send(self, call: Call, conversation: Conversation | None = None) -> Call:
        """`call` with its reply, or with an error that a shorter prompt, or no tools, may avoid. Raises RunError."""
        waited, attempt, call = 0.0, 0, replace(call, prompt=_encodable(call.prompt))
        while True:
            attempt, started = attempt + 1, time.monotonic()
            try:
                done = self._attempt(call, conversation)
            except RunError as error:
                raise RunError(without_secrets(f"The model {self.name} refused: {error}")) from None
            except Outage as outage:
                pause = min(2.0 ** (attempt - 1), LONGEST_PAUSE) if outage.wait is None else outage.wait
                waited += max(pause, 0.1) + (time.monotonic() - started if attempt > 1 else 0)
                if attempt >= outage.attempts or waited > self._config.patience or self._closed.wait(pause):
                    cause = f"The model {self.name} failed {attempt} times, and the run can be resumed later: {outage}"
                    raise RunError(without_secrets(cause)) from None
            else:
                reply, error = (
                    text and _encodable(without_secrets(text[:MAX_REPLY])) for text in (done.reply, done.error)
                )
                message = json.loads(_encodable(without_secrets(json.dumps(done.message, ensure_ascii=False))))
                return replace(done, reply=reply, error=error, message=message)

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float | None:
        return (self.price[0] * prompt_tokens + self.price[1] * reply_tokens) / 1e6 if self.price else None

    def close(self) -> None:
        """Give up on the calls in flight."""
        self._closed.set()


def tokens_in(text: str) -> int:
    return len(text) // CHARACTERS_PER_TOKEN


def _encodable(text: str) -> str:
    """JSON, in a response or within a reply, can spell half of a surrogate pair."""
    return text.encode(errors="replace").decode()


def without_secrets(text: str) -> str:
    """Servers quote a bad key in their errors, and a coding agent may print its environment."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8 and not value.isdigit():
            text = text.replace(value, f"[{name}]")
    return text
