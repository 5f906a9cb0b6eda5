"""What providers differ in, against servers on loopback that speak their protocols."""

import time

import pytest
from fake_llm import Events, Failure, FakeLlm, chunk
from kernelqd.conf import RunError, UsageError
from test_models import BLOCK, FILE, kernel_in, made_up_key, model_at, pauses, send  # noqa: F401

GEMINI_LIMIT = {
    "status": "RESOURCE_EXHAUSTED",
    "details": [{"violations": [{"quotaId": "GenerateRequestsPerMinutePerModel"}]}, {"retryDelay": "23s"}],
}


def anthropic_reply(text, stop="end_turn"):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 1}
    return Events(
        [
            {"type": "message_start", "message": {"id": "1", "role": "assistant", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 50}},
            {"type": "message_stop"},
        ]
    )


def test_anthropic_gets_a_cache_breakpoint_and_its_cached_tokens_cost_less(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    with FakeLlm(anthropic_reply("ok"), anthropic_reply("I", "refusal")) as server:
        model = model_at(server.url, model="anthropic/claude-sonnet-4-5", reasoning_effort="high")
        model.shared_start = "The task."
        call, refused = send(model, "The task. Go."), send(model)
    start, rest = server.requests[0]["messages"][0]["content"]
    assert (start["text"], start["cache_control"], rest["text"]) == ("The task.", {"type": "ephemeral"}, " Go.")
    assert server.requests[0]["thinking"]
    assert (call.reply, call.prompt_tokens, call.cached_tokens, call.reply_tokens) == ("ok", 1000, 900, 50)
    assert 0 < call.usd < model.cost(1000, 50) / 2
    assert "declined" in refused.error


def test_reasoning_effort_reaches_a_server_of_ones_own_or_is_refused():
    with FakeLlm("ok") as server:
        send(model_at(server.url, reasoning_effort="high"))
        with pytest.raises(UsageError, match=r"llm\.reasoning_effort"):
            model_at(server.url, model="anthropic/claude-2", reasoning_effort="high")
    assert server.requests[0]["reasoning_effort"] == "high"


@pytest.mark.parametrize(
    ("given", "sent"),
    [("openai/gpt-oss-120b",) * 2, ("openai/gpt-4o", "gpt-4o"), ("openai/mine", "mine"), ("Qwen/Qwen3-8B",) * 2],
)
def test_a_server_of_ones_own_gets_the_name_that_it_knows(given, sent):
    with FakeLlm("ok") as server:
        send(model_at(server.url, model=given))
    assert [request["model"] for request in server.requests] == [sent]


def test_ollama_is_told_the_context_that_prompts_are_fitted_to(monkeypatch):
    message = {"model": "mine", "message": {"role": "assistant", "content": "ok"}, "done": True, "eval_count": 1}
    with FakeLlm(Events([message], prefix="")) as server:
        monkeypatch.setenv("OLLAMA_API_BASE", server.url)  # litellm asks that server about the model.
        assert send(model_at(server.url, model="ollama_chat/mine", context=20_000)).reply == "ok"
    assert [request["options"]["num_ctx"] for request in server.requests if "messages" in request] == [20_000]


def slowly(texts, seconds):
    for text in texts:
        yield chunk({"content": text})
        time.sleep(seconds)
    yield chunk({}, "stop")


@pytest.mark.slow
def test_the_time_out_is_for_silence_and_not_for_length():
    with FakeLlm("ok", Events(slowly("abcdefgh", 0.5))) as server:
        send(model_at(server.url))  # The first call imports much.
        call = send(model_at(server.url, timeout=2))
    assert (call.reply, call.error) == ("abcdefgh", None)


def test_a_reply_that_breaks_off_is_kept_and_paid_for():
    with FakeLlm("ok", Events(slowly([BLOCK, *" " * 40], 0.1))) as server:
        send(model_at(server.url))
        call = send(model_at(server.url, timeout=1, price=[0, 1e6]))
    assert (kernel_in(call.reply, None, call.is_cut), "llm.timeout" in call.error) == (FILE, True)
    assert call.usd >= len(BLOCK) // 3


def test_a_server_may_ignore_or_refuse_streaming():
    with FakeLlm("ok", streams=False) as server:
        call = send(model_at(server.url))
    assert (call.reply, call.prompt_tokens, len(server.requests)) == ("ok", 1000, 1)
    with FakeLlm(
        lambda request: Failure(400, "'stream' is not supported") if request.get("stream") else "ok"
    ) as server:
        assert send(model_at(server.url)).reply == "ok"


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 99999. This model supports at most 16384 completion tokens",
        "max_tokens: 99999 > 8192, which is the maximum allowed number of output tokens",
        "'max_completion_tokens' is too large: 99999. This model's maximum context length is 32768 tokens",
    ],
)
def test_a_refused_max_tokens_is_no_long_prompt(message):
    with FakeLlm(lambda request: Failure(400, message) if "max_tokens" in request else "ok") as server:
        room = (model := model_at(server.url, max_tokens=99999)).room
        assert (send(model).reply, model.room) == ("ok", room)


def test_geminis_delay_is_honoured_and_a_days_quota_is_not_waited_for(pauses, monkeypatch):  # noqa: F811
    monkeypatch.setenv("GEMINI_API_KEY", "made-up-key")
    daily = {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerModel"}]}, {"retryDelay": "9s"}]}
    script = [Failure(429, "You exceeded your current quota", fields=fields) for fields in (GEMINI_LIMIT, daily)]
    with FakeLlm(*script) as server, pytest.raises(RunError, match="quota or credit is used up"):
        send(pauses(model_at(server.url, model="gemini/gemini-2.5-pro")))
    assert pauses.noted == [23]


@pytest.mark.parametrize(
    "failure",
    [
        Failure(429, "You exceeded your current quota, please check your plan.", fields={"code": "insufficient_quota"}),
        Failure(400, "Your credit balance is too low to access the API."),
        Failure(402, "Payment required"),
    ],
)
def test_an_exhausted_quota_stops_at_once(failure):
    with FakeLlm(failure) as server, pytest.raises(RunError, match="quota or credit is used up"):
        send(model_at(server.url))
    assert len(server.requests) == 1


def test_a_filter_or_a_refusal_costs_one_candidate_and_says_so(search):
    script = [
        Failure(400, "The prompt triggered the content management policy.", fields={"code": "content_filter"}),
        {"content": "I", "finish_reason": "content_filter"},
        {"content": None, "refusal": "I cannot help with that."},
    ]
    with FakeLlm(*script) as server:
        options = "search.plan_share=0", "llm.judge=false", "llm.concurrency=1", "budget.calls=3"
        assert search(server, *options).status == 0
    asked = [candidate["id"] for candidate in search.inspect("candidates") if candidate["mutator"].startswith("llm")]
    reasons = [search.inspect(number)["evaluation"]["reason"] for number in asked]
    assert ["content filter" in reason for reason in reasons] == [True] * 3
    assert search.inspect("cost")["llm"]["cached_tokens"] == 2 * 600


def test_anthropic_gets_its_thinking_blocks_back_and_a_breakpoint_after_the_last_result(search, monkeypatch):
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    first, *_, stop, last = anthropic_reply("", "tool_use").events
    thinking = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": "signed"}]
    use = {"type": "tool_use", "id": "toolu_1", "name": "read_candidate", "input": {}}
    parts = [{"type": "input_json_delta", "partial_json": part} for part in ('{"candi', 'date": 1}')]
    blocks = [*block(0, {"type": "thinking", "thinking": ""}, *thinking), *block(1, use, *parts)]
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key")
    options = ["llm.model=anthropic/claude-sonnet-4-5", "llm.reasoning_effort=high", "search.plan_share=0"]
    with FakeLlm(Events([first, *blocks, stop, last])) as server:
        outcome = search(server, *options, "budget.calls=2", "llm.concurrency=1", agent=True)
    assert outcome.status == 0, outcome.err
    _, said, result = server.requests[1]["messages"]
    assert said["content"][0] == {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    assert (said["content"][-1]["input"], bool(server.requests[1]["thinking"])) == ({"candidate": 1}, True)
    assert (result["content"][0]["tool_use_id"], result["content"][0]["cache_control"]["type"]) == (
        "toolu_1",
        "ephemeral",
    )
