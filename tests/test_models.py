"""Calls to models, over real HTTP on loopback and through a command."""

import shlex
import socket
import subprocess
import sys
import threading
import time

import pytest
from fake_llm import Failure, FakeLlm
from kernelqd.archive import Call
from kernelqd.conf import LlmConfig, RunError, UsageError
from kernelqd.mutators.llm.connection import connect
from kernelqd.mutators.llm.edits import Unusable
from kernelqd.mutators.llm.reply import kernel_in

FILE = "import torch\n\n\nclass ModelNew:\n    pass\n"
BLOCK = f"```python\n{FILE}```"
DRAFT = BLOCK.replace("pass", "draft")
KEY = "sk-made-up-0123456789"


@pytest.fixture(autouse=True)
def made_up_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def model_at(url, **options):
    (model,) = connect(LlmConfig(**{"model": "local", "api_base": url, **options})).values()
    return model


def send(model, prompt="Hello."):
    return model.send(Call("mutate", model.name, prompt))


@pytest.mark.parametrize(
    "reply",
    [
        f"Here:\n```cpp\nint x;\n```\n{DRAFT}\nBetter:\n{BLOCK}\nUse it so:\n```python\nm = ModelNew()\n```",
        BLOCK.replace("python", ""),
        f"Done.\n{BLOCK}\n".replace("\n", "\r\n"),
        f"<think>\n{DRAFT}\n</think>\n{BLOCK}",
        {"reasoning_content": DRAFT, "content": BLOCK},
        {"reasoning_content": f"So:\n{BLOCK}", "content": None},
        f"<think>Let me see.\n{BLOCK}",
        f"Sure.\n{FILE}",
        f"```python\n{FILE}",
        "1. The file:\n" + "".join(f"   {line}\n" for line in BLOCK.splitlines()),
        {"content": f"{BLOCK}\nThis works bec", "finish_reason": "length"},
        {"content": f"{BLOCK}\n\ud83d"},
    ],
    ids=range(12),
)
def test_the_file_is_found_in_each_form_of_reply(reply):
    with FakeLlm(reply) as server:
        call = send(model_at(server.url))
    assert kernel_in(call.reply, None, call.is_cut) == FILE


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"content": None}, "no code block"),
        ({"content": f"```python\n{FILE}    def forw", "finish_reason": "length"}, "cut at the token limit"),
        ({"reasoning_content": DRAFT, "content": None, "finish_reason": "length"}, "cut at the token limit"),
    ],
)
def test_a_reply_without_a_whole_file_says_why(reply, message):
    with FakeLlm(reply) as server, pytest.raises(Unusable, match=message):
        call = send(model_at(server.url))
        kernel_in(call.reply, None, call.is_cut)


@pytest.fixture
def pauses(monkeypatch):
    """Gives a model whose waits are noted, not spent."""
    noted = []

    def watch(model):
        monkeypatch.setattr(model._closed, "wait", noted.append)
        return model

    watch.noted = noted
    return watch


def test_retry_after_is_honoured_and_otherwise_waits_double(pauses):
    script = [Failure(500), Failure(503), Failure(429, headers={"Retry-After": "17"}), Failure(502), "ok"]
    with FakeLlm(*script) as server:
        assert send(pauses(model_at(server.url))).reply == "ok"
    assert pauses.noted == [1, 2, 17, 8]
    assert set(server.keys) == {f"Bearer {KEY}"}


def test_a_long_outage_ends_with_its_cause(pauses):
    with FakeLlm(Failure(503, "overloaded")) as server, pytest.raises(RunError, match=r"resumed later.*overloaded"):
        send(pauses(model_at(server.url, patience=20)))
    assert pauses.noted == [1, 2, 4, 8]


def test_a_server_that_was_never_there_is_given_up_on_soon(pauses):
    with socket.socket() as unheard, pytest.raises(RunError, match="Connection error"):
        unheard.bind(("127.0.0.1", 0))
        send(pauses(model_at(f"http://127.0.0.1:{unheard.getsockname()[1]}/v1")))
    assert len(pauses.noted) == 2


@pytest.mark.parametrize("failure", [Failure(401, f"Incorrect key: {KEY}"), Failure(404, "No such model: local")])
def test_a_wrong_key_or_name_stops_at_once_and_no_key_is_repeated(failure):
    with FakeLlm(failure) as server, pytest.raises(RunError, match=failure.message[:12]) as error:
        send(model_at(server.url))
    assert len(server.requests) == 1
    assert KEY not in str(error.value)


def test_a_refused_or_missing_key_is_named_and_is_no_outage(pauses, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    with FakeLlm(Failure(401, "Invalid API key")) as server:
        with pytest.raises(RunError, match=r"refused: .*Authentication.*Invalid API key"):
            send(pauses(model_at(server.url)))
        (keyless,) = connect(LlmConfig(model="anthropic/local", api_base=server.url)).values()
        with pytest.raises(RunError, match=r"(?i)refused: .*missing.*api key"):
            send(pauses(keyless))
    assert (len(server.requests), pauses.noted) == (1, [])


def test_a_refused_parameter_is_dropped_for_good():
    def picky(request):
        return Failure(400, "Unsupported value: 'temperature'") if "temperature" in request else "ok"

    with FakeLlm(picky) as server:
        model = model_at(server.url, temperature=0.3, max_tokens=99)
        assert [send(model).reply, send(model).reply] == ["ok", "ok"]
    assert [("temperature" in each, each["max_tokens"]) for each in server.requests] == [
        (True, 99),
        (False, 99),
        (False, 99),
    ]


def test_a_prompt_that_is_too_long_shrinks_the_room():
    with FakeLlm(Failure(400, "This model's maximum context length is 100 tokens")) as server:
        model = model_at(server.url)
        assert send(model, "x" * 900).reply is None
    assert model.room == 200


def test_closing_ends_a_wait():
    with FakeLlm(Failure(429, headers={"Retry-After": "100"})) as server, pytest.raises(RunError):
        model = model_at(server.url)
        threading.Timer(0.5, model.close).start()
        started = time.monotonic()
        send(model)
    assert time.monotonic() - started < 50


@pytest.mark.parametrize(("options", "usd"), [({}, None), ({"price": [2, 30]}, 0.005), ({"model": "gpt-4o"}, 0.0035)])
def test_a_price_is_litellms_or_the_users_or_unknown(options, usd):
    with FakeLlm("ok") as server:
        call = send(model_at(server.url, **options))
    assert (call.prompt_tokens, call.reply_tokens, call.usd) == (1000, 100, pytest.approx(usd))


def test_a_model_with_no_provider_is_refused():
    with pytest.raises(UsageError, match="PROVIDER/MODEL"):
        connect(LlmConfig(model="no-such-model"))


def test_half_a_surrogate_pair_is_replaced_both_ways():
    with FakeLlm("a\ud800b") as server:
        assert send(model_at(server.url), "c\ud800d").reply == "a?b"
    assert server.prompts == ["c?d"]


def test_a_servers_own_error_is_an_outage_whatever_it_says(pauses):
    with FakeLlm(Failure(500, "the api key service is down"), "Hello.") as server:
        assert send(pauses(model_at(server.url))).reply == "Hello."


def test_a_response_that_trickles_is_given_up_on():
    def trickle(server):
        with server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")
            while not has_ended.wait(0.05):
                connection.sendall(b" ")

    has_ended = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=trickle, args=[server], daemon=True).start()
        model = model_at(f"http://127.0.0.1:{server.getsockname()[1]}/v1", timeout=2, patience=0.1)
        with pytest.raises(RunError, match=r"no token within llm\.timeout"):
            send(model)
        has_ended.set()


@pytest.mark.slow
def test_doctor_tries_every_model(cli):
    with FakeLlm(Failure(401, "no")) as bad, FakeLlm("ok") as good:
        outcome = cli("doctor", "llm.model=local", f"llm.api_base={bad.url}", f"llm.models=[other@{good.url}]")
    assert (outcome.status, "refused" in outcome.out, "replied 'ok'" in outcome.out) == (1, True, True)


def test_a_command_answers_and_its_failure_is_reported(write, pauses):
    script = write("my model.py", "import os, sys\nprint(sys.stdin.read().upper(), os.environ['OPENAI_API_KEY'])")
    model = connect(LlmConfig(command=shlex.join([sys.executable, str(script)])))["command"]
    assert send(model, "é $(x)").reply == "É $(X) [OPENAI_API_KEY]\n"
    script.write_text("raise SystemExit('out of credit')")
    with pytest.raises(RunError, match=r"status 1\. out of credit"):
        send(pauses(model))
    with pytest.raises(UsageError, match="may hold no key"):
        connect(LlmConfig(command=f"cat --key {KEY}"))
    with pytest.raises(UsageError, match="no program"):
        connect(LlmConfig(command="no-such-program --flag"))


@pytest.mark.slow
def test_doctor_tries_the_model_and_contacts_no_other_host():
    """The hook refuses any other address before a packet leaves."""
    code = """if True:
        import os, sys
        def hook(event, args):
            if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
                host = args[1][0] if event == "socket.connect" else args[0]
                if host != "127.0.0.1":
                    os.write(1, f"would have contacted {host}".encode())
                    os._exit(9)
        sys.addaudithook(hook)
        from kernelqd.cli import main
        main()
    """
    with FakeLlm("ok") as server:
        command = [sys.executable, "-c", code, "doctor", "llm.model=gpt-4o", f"llm.api_base={server.url}"]
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "gpt-4o replied 'ok'" in done.stdout
    assert len(server.requests) == 1
