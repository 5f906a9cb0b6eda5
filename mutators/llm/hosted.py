"""A model behind an HTTP API, through litellm."""

import contextlib
import email.utils
import os
import re
import threading
import time
from concurrent.futures import Future, wait
from dataclasses import replace
from typing import Any

from ...archive import Call
from ...conf import LlmConfig, RunError, UsageError
from .models import Model, Outage, tokens_in

_PASSING = (408, 409, 429)  # With all of 5xx: statuses worth another try.
_OPTIONAL = ("temperature", "max_tokens")
_TOO_LONG = re.compile(
    r"context (length|window|size)|too (long|many tokens)|maximum.{0,30}(length|tokens)", re.IGNORECASE
)


class Hosted(Model):
    def __init__(self, name: str, model: str, server: str | None, config: LlmConfig) -> None:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or importing it fetches a price list.
        os.environ.setdefault("LITELLM_OFFLINE_MODE", "True")
        import litellm

        litellm.suppress_debug_info = True
        self._litellm: Any = litellm
        route = f"openai/{model}" if server and model.partition("/")[0] not in litellm.provider_list else model
        try:
            provider = self._litellm.get_llm_provider(route)[1]
        except self._litellm.BadRequestError:
            raise UsageError(
                f"litellm does not know which provider serves {model}. Write llm.model=PROVIDER/MODEL, "
                "or give llm.api_base for an OpenAI-compatible server."
            ) from None
        facts = litellm.model_cost.get(route) or litellm.model_cost.get(route.partition("/")[2]) or {}
        price = [1e6 * (facts.get(f"{side}_cost_per_token") or 0) for side in ("input", "output")]
        is_listed = "input_cost_per_token" in facts and (any(price) or config.price is None)
        super().__init__(name, config, facts.get("max_input_tokens"), price if is_listed else None)
        needs_none = server and provider == "openai" and not os.environ.get("OPENAI_API_KEY")
        options = {
            "api_base": server,
            "api_key": "none" if needs_none else None,  # The client insists on one; local servers ignore it.
            **{option: getattr(config, option) for option in _OPTIONAL},
        }
        self._options = {option: value for option, value in options.items() if value is not None}
        self._options |= {"model": route, "timeout": config.timeout, "max_retries": 0, "drop_params": True}
        self._has_answered = False

    def _attempt(self, call: Call) -> Call:
        import openai

        options = dict(self._options)
        try:
            response = self._complete(call.prompt, options)
        except openai.OpenAIError as error:  # litellm's errors extend these.
            return self._failed(call, error, options)
        self._has_answered = True
        choice = response.choices[0] if response.choices else None
        reply = (choice and choice.message.content) or ""
        if reasoning := choice and getattr(choice.message, "reasoning_content", None):
            reply = f"<think>{reasoning}</think>\n{reply}"
        usage = getattr(response, "usage", None)
        is_counted = bool(usage and usage.prompt_tokens)
        tokens = (
            (usage.prompt_tokens, usage.completion_tokens)
            if usage and is_counted
            else map(tokens_in, (call.prompt, reply))
        )
        prompt_tokens, reply_tokens = tokens
        usd = self.cost(prompt_tokens, reply_tokens)
        if self.has_listed_price and is_counted:  # litellm also knows the discounts for cached prompts.
            with contextlib.suppress(Exception):  # It raises plain Exception for what it cannot work out.
                usd = self._litellm.completion_cost(response, model=options["model"])
        is_cut = bool(choice and choice.finish_reason == "length")
        return replace(
            call, reply=reply, is_cut=is_cut, prompt_tokens=prompt_tokens, reply_tokens=reply_tokens, usd=usd
        )

    def _complete(self, prompt: str, options: dict[str, Any]) -> Any:
        """The client's own time-out is for each read, and so never ends a response that trickles."""
        future = Future[Any]()

        def request() -> None:
            try:
                future.set_result(self._litellm.completion(messages=[{"role": "user", "content": prompt}], **options))
            except Exception as error:  # noqa: BLE001 - it is raised again below
                future.set_exception(error)

        threading.Thread(target=request, daemon=True).start()
        if not wait([future], self._config.timeout).done:
            raise Outage(f"no reply within llm.timeout, {self._config.timeout:g} s.")
        return future.result()

    def _failed(self, call: Call, error: Exception, options: dict[str, Any]) -> Call:
        status, text = getattr(error, "status_code", None) or 500, str(error)[:600]
        if re.search(r"api[_ ]key|credentials", text, re.IGNORECASE) and not _is_from_server(error):
            raise RunError(text)  # litellm reports a missing key as a server's error.
        if status in _PASSING or status >= 500:
            is_unreachable = not self._has_answered and "Connection error" in text  # More likely a wrong address.
            raise Outage(text, _retry_after(error), attempts=3) if is_unreachable else Outage(text, _retry_after(error))
        if status in (400, 413, 422):
            if _TOO_LONG.search(text) or status == 413:
                self.room = min(self.room, tokens_in(call.prompt) * 2 // 3)
                return replace(call, error=text, usd=0.0)
            if refused := [option for option in _OPTIONAL if option in options and option in text]:
                self._options = {option: value for option, value in self._options.items() if option not in refused}
                return self._attempt(call)
        raise RunError(text)


def _is_from_server(error: BaseException | None) -> bool:
    import httpx

    return error is not None and (
        isinstance(error, httpx.HTTPStatusError) or _is_from_server(error.__cause__ or error.__context__)
    )


def _retry_after(error: Exception) -> float | None:
    """The header holds seconds or a date."""
    asked = (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(asked))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return None
