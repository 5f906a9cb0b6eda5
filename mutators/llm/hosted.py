"""A model behind an HTTP API, through litellm."""

import contextlib
import os
from dataclasses import replace
from typing import Any

from ...archive import Call
from ...conf import LlmConfig, RunError, UsageError
from . import failures
from .models import Model, Outage, tokens_in
from .streaming import Reading

OLLAMA_CONTEXT = 32_768  # Its server allocates the whole window, and silently cuts a prompt that is longer.
_OPTIONAL = ("temperature", "max_tokens", "reasoning_effort", "stream_options", "stream")  # A server may refuse them.


class Hosted(Model):
    def __init__(self, name: str, model: str, server: str | None, config: LlmConfig) -> None:
        os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Or importing it fetches a price list.
        os.environ.setdefault("LITELLM_OFFLINE_MODE", "True")
        import litellm

        litellm.suppress_debug_info = True
        self._litellm: Any = litellm
        route = f"openai/{model}" if server and self._is_servers_own_name(model) else model
        try:
            bare, provider = self._litellm.get_llm_provider(route)[:2]
        except self._litellm.BadRequestError:
            raise UsageError(
                f"litellm does not know which provider serves {model}. Write llm.model=PROVIDER/MODEL, "
                "or give llm.api_base for an OpenAI-compatible server."
            ) from None
        facts = litellm.model_cost.get(route) or litellm.model_cost.get(route.partition("/")[2]) or {}
        price = [1e6 * (facts.get(f"{side}_cost_per_token") or 0) for side in ("input", "output")]
        is_listed = "input_cost_per_token" in facts and (any(price) or config.price is None)
        context, is_ollama = facts.get("max_input_tokens"), provider.startswith("ollama")
        context = min(context or OLLAMA_CONTEXT, OLLAMA_CONTEXT) if is_ollama else context
        super().__init__(name, config, context, price if is_listed else None)
        needs_none = server and provider == "openai" and not os.environ.get("OPENAI_API_KEY")
        options = {
            "api_base": server,
            "api_key": "none" if needs_none else None,  # The client insists on one; local servers ignore it.
            "temperature": config.temperature,
            "max_tokens": config.max_tokens,
            "num_ctx": (config.context or context) if is_ollama else None,
        }
        self._options = {option: value for option, value in options.items() if value is not None}
        self._options |= {"model": route, "timeout": config.timeout, "max_retries": 0, "drop_params": True}
        self._options |= {"stream": True, "stream_options": {"include_usage": True}} | self._effort(bare, provider)
        self._needs_breakpoint = provider == "anthropic" or (provider != "openai" and "claude" in route)
        self._has_answered = False

    def _is_servers_own_name(self, model: str) -> bool:
        """Not PROVIDER/MODEL. Open weights from OpenAI have `openai/` in their name, as other providers list them."""
        provider, _, rest = model.partition("/")
        prices = self._litellm.model_cost
        is_open = provider == "openai" and rest not in prices and any(name.endswith(f"/{model}") for name in prices)
        return is_open or provider not in self._litellm.provider_list

    def _effort(self, model: str, provider: str) -> dict[str, Any]:
        """litellm would drop it for a model that it does not know to reason."""
        if not (effort := self._config.reasoning_effort):
            return {}
        if "reasoning_effort" in (self._litellm.get_supported_openai_params(model, provider) or ()):
            return {"reasoning_effort": effort}
        if provider in ("openai", "azure", "openrouter", *self._litellm.openai_compatible_providers):
            return {"reasoning_effort": effort, "allowed_openai_params": ["reasoning_effort"]}
        raise UsageError(f"litellm has no way to pass llm.reasoning_effort to {self.name}. Leave it out.")

    def _attempt(self, call: Call) -> Call:
        import openai

        options = dict(self._options)
        reading = Reading(self._litellm, self._messages(call.prompt), options)
        if (is_whole := reading.wait(self._config.timeout)) or reading.has_tokens:
            self._has_answered = True
            return self._answered(call, reading, is_whole)
        if reading.error is None:
            raise Outage(f"no token within llm.timeout, {self._config.timeout:g} s.")
        if not isinstance(reading.error, openai.OpenAIError):  # litellm's errors extend these.
            raise Outage(f"its response cannot be read: {type(reading.error).__name__}: {reading.error}"[:600])
        return self._failed(call, getattr(reading.error, "original_exception", None) or reading.error, options)

    def _messages(self, prompt: str) -> list[dict[str, Any]]:
        """Most providers find a prompt's constant start by themselves. Anthropic's cache needs it marked."""
        rest = prompt.removeprefix(self.shared_start)
        if not self._needs_breakpoint or rest == prompt or not rest.strip():
            return [{"role": "user", "content": prompt}]
        start = {"type": "text", "text": self.shared_start, "cache_control": {"type": "ephemeral"}}
        return [{"role": "user", "content": [start, {"type": "text", "text": rest}]}]

    def _answered(self, call: Call, reading: Reading, is_whole: bool) -> Call:
        """A reply that broke off is paid for, and may hold a whole file, so it is kept."""
        response = reading.response
        choice = response.choices[0] if response and response.choices else None
        reply, ending = (choice and choice.message.content) or "", choice and choice.finish_reason
        if reasoning := choice and getattr(choice.message, "reasoning_content", None):
            reply = f"<think>{reasoning}</think>\n{reply}"
        error = None if is_whole else f"The reply broke off: {str(reading.error or 'llm.timeout, or its length')[:600]}"
        if ending == "content_filter":
            error = "The model declined, or its provider's content filter stopped it."
        elif not reply and ending != "length":  # litellm drops the text of a streamed refusal.
            error = "The model gave no answer, as when it declines or a content filter stops it."
        usage = getattr(response, "usage", None)
        is_counted = bool(is_whole and usage and usage.prompt_tokens)
        prompt_tokens = (usage and usage.prompt_tokens) or tokens_in(call.prompt)
        reply_tokens = usage.completion_tokens if usage and is_counted else tokens_in(reply)
        usd = self.cost(prompt_tokens, reply_tokens)
        if self.has_listed_price and is_counted:  # litellm also knows the discounts for cached prompts.
            with contextlib.suppress(Exception):  # It raises plain Exception for what it cannot work out.
                usd = self._litellm.completion_cost(response, model=self._options["model"])
        cached = getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", None)
        call = replace(call, prompt_tokens=prompt_tokens, reply_tokens=reply_tokens, cached_tokens=cached, usd=usd)
        return replace(call, reply=reply, error=error, is_cut=not is_whole or ending in ("length", "content_filter"))

    def _failed(self, call: Call, error: Exception, options: dict[str, Any]) -> Call:
        text = str(error)[:600]
        if failures.is_out_of_quota(error):
            raise RunError(f"its quota or credit is used up. The run can be resumed once there is more. {text}")
        if failures.is_missing_key(error):
            raise RunError(text)
        if failures.may_pass(error):
            is_unreachable = not self._has_answered and "Connection error" in text  # More likely a wrong address.
            wait = failures.retry_after(error)
            raise Outage(text, wait, attempts=3) if is_unreachable else Outage(text, wait)
        if failures.is_filtered(error):
            return replace(call, reply="", error=f"The provider's content filter refused the prompt. {text}", usd=0.0)
        if refused := {name for name in _OPTIONAL if name in options and failures.refuses(error, name)}:
            refused |= {"stream_options"} if "stream" in refused else set()
            self._options = {name: value for name, value in self._options.items() if name not in refused}
            return self._attempt(call)
        if failures.is_prompt_too_long(error):
            self.room = min(self.room, tokens_in(call.prompt) * 2 // 3)
            return replace(call, error=text, usd=0.0)
        raise RunError(text)
