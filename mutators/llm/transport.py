"""Getting a prompt to a model and its reply back."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from pathlib import Path
from typing import Any, Protocol

from ...archive import Call
from ...conf import LlmConfig, RunError, UsageError

ATTEMPTS = 6
LONGEST_WAIT = 120.0
MAX_REPLY = 2 << 20  # Characters; the rest is dropped.
_PASSING = (408, 409, 429)  # With all of 5xx: statuses worth another try.
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)


class Transport(Protocol):
    name: str
    has_price: bool

    def send(self, prompt: str) -> Call:
        """Raises RunError if no reply can be had."""
        ...

    def close(self) -> None:
        """Give up on the calls in flight."""
        ...


def connect(config: LlmConfig) -> Transport:
    """Raises UsageError. Nothing is sent yet."""
    return Command(config) if config.command else LiteLlm(config)


def without_secrets(text: str) -> str:
    """Servers quote a bad key in their errors, and a coding agent may print its environment."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8 and not value.isdigit():
            text = text.replace(value, f"[{name}]")
    return text


class LiteLlm:
    def __init__(self, config: LlmConfig) -> None:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or importing it fetches a price list.
        import litellm

        litellm.suppress_debug_info = True
        self._litellm: Any = litellm
        self._closed = threading.Event()
        self.name = model = config.model or ""
        if config.api_base and model.partition("/")[0] not in litellm.provider_list:
            model = f"openai/{model}"
        try:
            provider = self._litellm.get_llm_provider(model)[1]
        except self._litellm.BadRequestError:
            raise UsageError(
                f"litellm does not know which provider serves {model}. Write llm.model=PROVIDER/MODEL, "
                "or give llm.api_base for an OpenAI-compatible server."
            ) from None
        needs_none = config.api_base and provider == "openai" and not os.environ.get("OPENAI_API_KEY")
        options = {
            "api_base": config.api_base,
            "api_key": "none" if needs_none else None,  # The client insists on one; local servers ignore it.
            "temperature": config.temperature,
            "max_tokens": config.max_tokens,
        }
        self._options = {name: value for name, value in options.items() if value is not None}
        self._options |= {"model": model, "timeout": config.timeout, "max_retries": 0, "drop_params": True}
        self.has_price = any(name in litellm.model_cost for name in (model, model.partition("/")[2]))

    def send(self, prompt: str) -> Call:
        import openai

        for attempt in range(1, ATTEMPTS + 1):
            try:
                response = self._litellm.completion(messages=[{"role": "user", "content": prompt}], **self._options)
            except openai.OpenAIError as error:  # litellm's errors extend these.
                status = getattr(error, "status_code", None) or 500
                may_pass = status in _PASSING or status >= 500
                if not may_pass or attempt == ATTEMPTS or self._closed.wait(_pause(error, attempt)):
                    raise RunError(without_secrets(f"The model {self.name} failed: {str(error)[:600]}")) from None
            else:
                return self._call(prompt, response)
        raise AssertionError("the last attempt returns or raises")

    def close(self) -> None:
        self._closed.set()

    def _call(self, prompt: str, response: Any) -> Call:
        reply = (response.choices[0].message.content if response.choices else None) or ""
        usage, usd = getattr(response, "usage", None), None
        tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        if self.has_price:
            with contextlib.suppress(Exception):  # It raises plain Exception for a price that it cannot work out.
                usd = self._litellm.completion_cost(response, model=self._options["model"])
        return Call(self.name, prompt, without_secrets(reply[:MAX_REPLY]), *tokens, usd)


class Command:
    """A program that reads the prompt on stdin and writes its reply on stdout. No shell is involved."""

    has_price = False

    def __init__(self, config: LlmConfig) -> None:
        try:
            self._arguments = shlex.split(config.command or "")
        except ValueError as error:
            raise UsageError(f"llm.command cannot be split into words: {error}.") from None
        if shutil.which(config.command or ""):  # A path with spaces, given whole.
            self._arguments = [config.command or ""]
        if not self._arguments or not shutil.which(self._arguments[0]):
            raise UsageError(f"llm.command names no program that can be run: {config.command}")
        self.name, self._timeout = Path(self._arguments[0]).name, config.timeout
        self._running: set[subprocess.Popen[str]] = set()

    def send(self, prompt: str) -> Call:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen(self._arguments, **pipes, encoding="utf-8", errors="replace", process_group=0) as process:
            self._running.add(process)
            try:
                reply, said = process.communicate(prompt, self._timeout)
            except subprocess.TimeoutExpired:
                _kill(process)
                raise RunError(f"llm.command gave no reply within llm.timeout, {self._timeout:g} s.") from None
            finally:
                self._running.discard(process)
        if process.returncode:
            raise RunError(without_secrets(f"llm.command ended with status {process.returncode}: {said[-600:]}"))
        return Call(self.name, prompt, without_secrets(reply[:MAX_REPLY]))

    def close(self) -> None:
        for process in list(self._running):
            _kill(process)


def _kill(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _pause(error: Exception, attempt: int) -> float:
    """What the server asks for, or else twice as long each time."""
    headers = getattr(error, "litellm_response_headers", None) or {}
    try:
        return min(max(0.0, float(headers["retry-after"])), LONGEST_WAIT)
    except (KeyError, ValueError):
        return 2.0 ** (attempt - 1)
