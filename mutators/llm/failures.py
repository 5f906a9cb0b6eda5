"""What a provider's error means. litellm's classes and statuses differ between providers, so this reads its text."""

import contextlib
import email.utils
import re
import time

_NAMES = {"max_tokens": "max_(completion_|output_)?tokens|maxOutputTokens", "stream_options": "stream_options"}
_TOO_LONG = r"context (length|window|size)|too (long|many tokens)|maximum.{0,30}(length|tokens)"
# Gemini says "exceeded your current quota" of a minute's limit too, and names the limit.
_NO_QUOTA = r"insufficient[_ ](quota|credits|balance)|credit balance is too low|quotaId\W+\w*PerDay"
_FILTERED = r"content[_ ](filter|policy|management)|flagged as potentially violating|PROHIBITED_CONTENT"


def status_of(error: Exception) -> int:
    return getattr(error, "status_code", None) or 500


def is_missing_key(error: Exception) -> bool:
    """litellm reports one as a server's error."""
    return _says(error, r"api[_ ]key|credentials") and not _is_from_server(error)


def is_out_of_quota(error: Exception) -> bool:
    is_billing = _says(error, "exceeded your current quota") and retry_after(error) is None
    return status_of(error) == 402 or (status_of(error) < 500 and (is_billing or _says(error, _NO_QUOTA)))


def is_filtered(error: Exception) -> bool:
    return status_of(error) in (400, 403) and _says(error, _FILTERED)


def may_pass(error: Exception) -> bool:
    return status_of(error) in (408, 409, 429) or status_of(error) >= 500


def refuses(error: Exception, parameter: str) -> bool:
    return status_of(error) in (400, 422) and _says(error, rf"\b({_NAMES.get(parameter, parameter)})\b")


def refuses_tools(error: Exception) -> bool:
    """OpenRouter does it with a 404, and llama.cpp with a 500."""
    return status_of(error) in (400, 404, 422, 500, 501) and _says(error, r"\btools?\b|tool_choice|function.call")


def is_prompt_too_long(error: Exception) -> bool:
    is_of_reply = refuses(error, "max_tokens") and not _says(error, "context|prompt|input")
    return status_of(error) == 413 or (status_of(error) in (400, 422) and _says(error, _TOO_LONG) and not is_of_reply)


def retry_after(error: Exception) -> float | None:
    """The header holds seconds or a date. Gemini gives seconds in the body."""
    in_body = re.search(r"retryDelay\W{1,9}([\d.]+)s", str(error))
    asked = in_body[1] if in_body else (getattr(error, "litellm_response_headers", None) or {}).get("retry-after", "")
    with contextlib.suppress(ValueError):
        return max(0.0, float(asked))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(asked).timestamp() - time.time())
    return None


def _says(error: Exception, pattern: str) -> bool:
    return bool(re.search(pattern, str(error)[:8000], re.IGNORECASE))


def _is_from_server(error: BaseException | None) -> bool:
    import httpx

    return error is not None and (
        isinstance(error, httpx.HTTPStatusError) or _is_from_server(error.__cause__ or error.__context__)
    )
