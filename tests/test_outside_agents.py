"""`submit` and `mcp`: the tools from another process."""

import os
import subprocess
import threading

import anyio
import pytest
from fake_llm import FakeLlm
from helpers import KERNELQD, descendants, eventually, kernel, task_text
from kernelqd.archive.folder import is_live
from mcp import Client, StdioServerParameters
from stand_in import reply
from test_agent import ALONE, file


@pytest.fixture
def run(search):
    with FakeLlm(reply(2)) as server:
        search(server, "budget.evaluations=2", *ALONE)
    return search.folder


def test_a_kernel_joins_a_finished_run(run, search, cli, write):
    def submit(name, text):
        outcome = cli("submit", run, write(name, text), "--json")
        return outcome.status, outcome.json["status"], outcome.json["candidate"], search.inspect()["best"]["id"]

    assert submit("wrong.py", file(9, "ERROR = 'no'")) == (1, "wrong", 3, 2)
    assert submit("slow.py", file(1.5)) == (0, "ok", 4, 2)
    assert submit("plus rapide é.py", fast := file(4)) == (0, "ok", 5, 5)
    assert submit("saved on windows.py", "\ufeff" + fast.replace("\n", "\r\n")) == (0, "ok", 5, 5)
    summary = search.inspect()
    assert (summary["state"], summary["best"]["confirmed"], summary["llm"]["calls"]) == ("finished", True, 1)
    assert (run / "best.py").read_text() == fast
    assert sorted(path.name for path in run.iterdir()) == ["best.py", "config.yaml", "store.sqlite", "writer.lock"]
    assert search.inspect(5)["summary"] == "plus rapide é.py"
    assert cli("report", run).status == 0


def test_bad_input_is_named(run, cli, write, tmp_path):
    for folder, path, cause in [
        (tmp_path, write("k.py", file(2)), "not a run folder"),
        (run, tmp_path / "none.py", "Cannot read"),
        (run, write("empty.py", ""), "is empty"),
    ]:
        outcome = cli("submit", folder, path)
        assert (outcome.status, cause in outcome.err) == (2, True)


def test_a_kernel_joins_a_live_run_and_becomes_a_parent(search, write):
    submitted = []

    def answer(request):
        if not submitted:
            command = [KERNELQD, "submit", search.folder, write("mine.py", file(7, "# Mine."))]
            submitted.append(subprocess.run(command, capture_output=True, text=True, timeout=60))
        return reply(1.1)

    with FakeLlm(answer) as server:
        search(server, "budget.evaluations=8", *ALONE)
    assert (submitted[0].returncode, "ok: 7.00x eager" in submitted[0].stdout) == (0, True)
    assert "# Mine." in server.prompts[-1]
    assert search.inspect()["evaluations"] == 8


def session(cwd, talk, *options):
    async def main():
        server = StdioServerParameters(command=str(KERNELQD), args=["mcp", *options], cwd=cwd, env=dict(os.environ))
        async with Client(server) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                assert result.is_error == result.content[0].text.startswith("Error")
                return result.content[0].text

            call.tools = (await client.list_tools()).tools
            await talk(call)

    anyio.run(main)


def test_mcp_joins_a_live_run_and_refuses_what_would_read_a_file_or_run_a_program(search, write, tmp_path):
    async def talk(call):
        assert {"start_run", "join_run", "time_kernel"} <= {tool.name for tool in call.tools}
        assert "start_run or join_run first" in await call("list_elites")
        assert "not a run folder" in await call("join_run", run_dir="none")
        assert "A task is a .py file" in await call("start_run", task=str(write("secret.py", "KEY = 1")))
        assert "Extra inputs" in await call("start_run", task="softmax", options=["llm.command=sh"])
        assert "keys of sizes" in await call("start_run", task="softmax", sizes={"a=${oc.env:HOME}": 1})
        assert "Keep it short." in await call("join_run", run_dir=str(search.folder))
        await call("write_kernel", source=file(5))
        assert "It is the run's best" in await call("time_kernel")
        assert "candidate 2, at 5.00x eager" in await call("finish")

    done = threading.Event()
    with FakeLlm(lambda request: done.wait(120) and reply(2)) as server:
        (searching := threading.Thread(target=search, args=[server, "budget.evaluations=3", *ALONE])).start()
        try:
            assert eventually(lambda: server.requests, 60)
            session(tmp_path, talk)
        finally:
            done.set()
            searching.join()
    assert [row["mutator"] for row in search.inspect("candidates")][:2] == ["reference", "mcp"]


@pytest.mark.slow
def test_mcp_starts_a_run_and_joins_it_again_once_it_has_stopped(write, tmp_path, cli):
    task, before = write("my task.py", task_text("x.sort(1).values.sort(1).values")), set(descendants())

    async def talk(call):
        assert "There is no dtype" in await call("start_run", task=str(task), dtype="float7")
        assert "x.sort(1)" in await call("start_run", task=str(task), run_dir="my run", evaluations=1)
        await call("write_kernel", source=kernel("x.sort(0).values"))
        assert "refused as wrong" in await call("check_kernel")
        await call("edit_kernel", edits=[{"old": "sort(0)", "new": "sort(1)"}])
        assert "The episode has ended" in await call("submit_kernel")
        assert "confirmed in fresh processes" in await call("finish")
        assert not is_live(tmp_path / "my run")
        assert "by mcp" in await call("read_candidate", candidate=2)

    session(tmp_path, talk, "eval.baselines=[eager]")
    assert eventually(lambda: set(descendants()) <= before)
    outcome = cli("submit", tmp_path / "my run", write("k.py", kernel("x.sort(dim=1, stable=True).values")), "--json")
    assert (outcome.status, outcome.json["status"], outcome.json["candidate"]) == (0, "ok", 3)
