"""A model behind an HTTP API, through litellm."""

import contextlib
import copy
import os
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ...archive import Call
from ...conf import LlmConfig, RunError, UsageError
from . import failures
from .models import Conversation, Model, Outage, tokens_in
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
        self._has_answered = self._has_taken_tools = False
        self.has_tools = not facts or bool(facts.get("supports_function_calling"))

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

    def _attempt(self, call: Call, conversation: Conversation | None) -> Call:
        import openai

        options = self._options | ({"tools": conversation.tools} if conversation else {})
        messages = conversation.messages if conversation else [{"role": "user", "content": call.prompt}]
        tokens = conversation.tokens if conversation else tokens_in(call.prompt)
        reading = Reading(self._litellm, self._with_breakpoints(messages, bool(conversation)), options)
        if (is_whole := reading.wait(self._config.timeout)) or reading.has_tokens:
            self._has_answered = True
            self._has_taken_tools |= bool(conversation)
            return self._answered(call, reading, is_whole, tokens)
        if reading.error is None:
            raise Outage(f"no token within llm.timeout, {self._config.timeout:g} s.")
        if not isinstance(reading.error, openai.OpenAIError):  # litellm's errors extend these.
            raise Outage(f"its response cannot be read: {type(reading.error).__name__}: {reading.error}"[:600])
        error = getattr(reading.error, "original_exception", None) or reading.error
        return self._failed(call, error, options, tokens) or self._attempt(call, conversation)

    def _with_breakpoints(self, given: Sequence[dict[str, Any]], goes_on: bool) -> list[dict[str, Any]]:
        """Most providers find what they have seen by themselves. Anthropic's cache needs its end marked."""
        messages, mark = copy.deepcopy(list(given)), {"cache_control": {"type": "ephemeral"}}
        if not self._needs_breakpoint:
            return messages
        first, last = messages[0], messages[-1]
        if (rest := first["content"].removeprefix(self.shared_start)) != first["content"] and rest.strip():
            first["content"] = [{"type": "text", "text": self.shared_start} | mark, {"type": "text", "text": rest}]
        if goes_on:
            (last["content"][-1] if isinstance(last["content"], list) else last).update(mark)
        return messages

    def _answered(self, call: Call, reading: Reading, is_whole: bool, estimate: int) -> Call:
        """A reply that broke off is paid for, and may hold a whole file, so it is kept."""
        response = reading.response
        choice = response.choices[0] if response and response.choices else None
        reply, ending = (choice and choice.message.content) or "", choice and choice.finish_reason
        if reasoning := choice and getattr(choice.message, "reasoning_content", None):
            reply = f"<think>{reasoning}</think>\n{reply}"
        message = _with_tool_calls(choice.message) if choice and choice.message.tool_calls else None
        error = None if is_whole else f"The reply broke off: {str(reading.error or 'llm.timeout, or its length')[:600]}"
        if ending == "content_filter":
            error = "The model declined, or its provider's content filter stopped it."
        elif not reply and not message and ending != "length":  # litellm drops the text of a streamed refusal.
            error = "The model gave no answer, as when it declines or a content filter stops it."
        usage = getattr(response, "usage", None)
        is_counted = bool(is_whole and usage and usage.prompt_tokens)
        prompt_tokens = (usage and usage.prompt_tokens) or estimate
        reply_tokens = usage.completion_tokens if usage and is_counted else tokens_in(str(message or reply))
        usd = self.cost(prompt_tokens, reply_tokens)
        if self.has_listed_price and is_counted:  # litellm also knows the discounts for cached prompts.
            with contextlib.suppress(Exception):  # It raises plain Exception for what it cannot work out.
                usd = self._litellm.completion_cost(response, model=self._options["model"])
        cached = getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", None)
        call = replace(call, prompt_tokens=prompt_tokens, reply_tokens=reply_tokens, cached_tokens=cached, usd=usd)
        is_cut = not is_whole or ending in ("length", "content_filter")
        return replace(call, reply=reply, message=message, error=error, is_cut=is_cut)

    def _failed(self, call: Call, error: Exception, options: dict[str, Any], tokens: int) -> Call | None:
        """None if it is worth sending again at once."""
        text, tries_tools = str(error)[:600], "tools" in options and not self._has_taken_tools
        if failures.is_out_of_quota(error):
            raise RunError(f"its quota or credit is used up. The run can be resumed once there is more. {text}")
        if failures.is_missing_key(error):
            raise RunError(text)
        if tries_tools and failures.refuses_tools(error) and not failures.is_prompt_too_long(error):
            return self._without_tools(call, text)
        if failures.may_pass(error):
            is_unreachable = not self._has_answered and "Connection error" in text  # More likely a wrong address.
            wait = failures.retry_after(error)
            raise Outage(text, wait, attempts=3) if is_unreachable else Outage(text, wait)
        if failures.is_filtered(error):
            return replace(call, reply="", error=f"The provider's content filter refused the prompt. {text}", usd=0.0)
        if refused := {name for name in _OPTIONAL if name in options and failures.refuses(error, name)}:
            refused |= {"stream_options"} if "stream" in refused else set()
            self._options = {name: value for name, value in self._options.items() if name not in refused}
            return None
        if failures.is_prompt_too_long(error):
            self.room = min(self.room, tokens * 2 // 3)
            return replace(call, error=text, usd=0.0)
        if tries_tools and failures.status_of(error) in (400, 422):  # If tools are not the cause, it comes again.
            return self._without_tools(call, text)
        raise RunError(text)

    def _without_tools(self, call: Call, error: str) -> Call:
        self.has_tools = False
        return replace(call, error=f"It refused tools. {error}", usd=0.0)


def _with_tool_calls(message: Any) -> dict[str, Any]:
    """With its thinking blocks and signatures. Some servers give no ids, or the same one twice."""
    whole, seen = message.model_dump(exclude_none=True), set()
    for call in whole["tool_calls"]:
        if not call.get("id") or call["id"] in seen:
            call["id"] = uuid.uuid4().hex[:9]
        call["function"] = {"name": "", "arguments": ""} | call.get("function", {})
        seen.add(call["id"])
    return {name: value for name, value in whole.items() if value}
