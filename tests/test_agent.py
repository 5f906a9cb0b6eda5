"""Episodes of tool calls, by a scripted model, on the stand-in cluster unless a test says otherwise."""

import itertools
import json
import re
import signal
import threading
from concurrent.futures import Future

import pytest
from fake_llm import Failure, FakeLlm, calling
from helpers import kernel
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.archive import Store
from kernelqd.archive.episodes import Episodes
from kernelqd.search.agent import tools
from kernelqd.search.ranking import Ranking
from stand_in import KEY, StandIn, evaluation_of, prompt_of, reply

ALONE = ("search.plan_share=0", "llm.concurrency=1", "llm.evolve_every=null", "llm.judge=false")
numbers = itertools.count()


def file(speed, more=""):
    return f"import torch\n{more}\nSPEED = {speed}\nModelNew = {next(numbers)}\n"


def write(speed, more=""):
    return "write_kernel", {"source": file(speed, more), "summary": f"At {speed}."}


def edit(old, new):
    return "edit_kernel", {"edits": [{"old": old, "new": new}]}


def results(request):
    """Of the last turn's tools."""
    return [m["content"] for m in itertools.takewhile(lambda m: m["role"] == "tool", request["messages"][::-1])][::-1]


def turn_of(request):
    return sum(message["role"] == "assistant" for message in request["messages"])


@pytest.fixture
def episode(search):
    """Runs the turns as the run's only calls. Gives the results that the model saw of each but the last."""

    def call(*turns, options=(), **named):
        with FakeLlm(*turns) as server:
            outcome = search(server, f"budget.calls={len(turns)}", *ALONE, *options, agent=True, **named)
        assert outcome.status == 0, outcome.err
        call.requests = server.requests
        return list(map(results, server.requests[1:]))

    return call


def test_an_episode_mends_times_sweeps_and_submits_and_all_is_stored_with_its_lineage(episode, search, cli):
    seen = episode(
        calling(write("PARAMS['N'] * 2", "PARAMS = {'N': 1}\nERROR = 'off by one'"), "check_kernel", "time_kernel"),
        calling(edit("ERROR = 'off by one'", ""), "time_kernel", ("profile_kernel", {"machine_code": True})),
        calling(edit("* 2", "* 3"), "time_kernel", "sweep_kernel"),
        calling(("submit_kernel", {"report": "Three is best."})),
    )
    assert "refused as wrong:\noff by one" in seen[0][1]
    assert "2.00x" in seen[1][1]
    assert "100.0 us, 90%: the loop at line 3. 2 spills" in seen[1][2]
    assert "vaddps" in seen[1][2]
    assert "1.50x the speed of candidate 3: faster" in seen[2][1]
    assert "N=3: 9.00x" in seen[2][2]
    assert seen[2][2].endswith("is now candidate 5, with N=3.\n\nTurns left: 13. Evaluations left: 4.")
    made = [(row["mutator"], row["parents"], row["status"]) for row in search.inspect("candidates")[1:]]
    assert made == [
        ("llm_agent", [1], "wrong"),
        ("llm_agent", [2], "ok"),
        ("llm_agent", [3], "ok"),
        ("tuner", [4], "ok"),
    ]
    (stored,) = search.inspect("episodes")
    assert (stored["ending"], stored["report"], len(stored["tool_calls"])) == ("submitted", "Three is best.", 10)
    assert search.inspect()["best"] == {"id": 5, "speedup": {"eager": 9, "compile": None}, "confirmed": True}
    assert "## edit_kernel" in cli("inspect", search.folder, 4).out
    assert all(cli(*words).status == 0 for words in (["inspect", search.folder, "cost"], ["report", search.folder]))
    assert "submitted. Three is best." in cli("inspect", search.folder, "episodes").out
    for earlier, later in itertools.pairwise(episode.requests):  # Or no provider's cache would hold them.
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]


def test_the_tools_that_read(episode):
    names = ["read_task", "profile_baselines", "list_elites", ("read_candidate", {"candidate": 1}), "read_plan"]
    (seen,) = episode(calling(*names, "read_docs", ("read_docs", {"name": "simd.h"})), calling("finish"))
    wanted = ["Keep it short.", "aten::cumsum", "Candidate 1, by reference", "x.cumsum", "no plan", "simd.h", "vec"]
    assert [text for text, result in zip(wanted, seen, strict=True) if text not in result] == []


@pytest.mark.parametrize(
    ("call", "mend"),
    [
        (("time_kernal", {}), "time_kernel"),
        (("write_kernel", '{"source": "a'), "Invalid JSON"),
        (("write_kernel", {"code": "a"}), "takes a JSON object with source, summary (optional)"),
        (("write_kernel", '{"source": "\\ud800"}'), "Call it again"),
        (("write_kernel", {"source": " "}), "Give the whole Python file"),
        (("read_candidate", {"candidate": 10**30}), "list_elites"),
        (("read_docs", {"name": "../../etc/passwd"}), "There is no page or header"),
        (("profile_kernel", {"size": 2}), "1 at most"),
        (edit("not there", "x"), "matches nowhere"),
        (("bad name!", "[" * 5000), "There is no tool"),
    ],
)
def test_a_malformed_call_is_told_how_to_mend_it_and_costs_one_turn(episode, search, call, mend):
    (seen,) = episode(calling(call, "time_kernel"), calling(write(2), "submit_kernel"))
    assert mend in seen[0]
    assert seen[1].startswith("Not run: ")
    for sent in episode.requests[1]["messages"][1]["tool_calls"]:
        assert sent["function"]["name"].isidentifier()
        assert isinstance(json.loads(sent["function"]["arguments"]), dict)
    assert (search.inspect()["evaluations"], search.inspect()["best"]["speedup"]["eager"]) == (2, 2)


JSON = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: (
        st.lists(inner) | st.dictionaries(st.sampled_from(["source", "edits", "old", "new", "candidate"]), inner)
    ),
)


@given(st.sampled_from([*tools.TOOLS, ""]), st.text() | JSON.map(json.dumps))
def test_any_call_parses_or_gets_a_short_error(name, arguments):
    try:
        assert isinstance(tools.parse(name, arguments), tools.TOOLS[name])
    except tools.ToolError as error:
        assert len(str(error)) < 2000


def test_schemas_hold_nothing_that_a_provider_refuses():
    assert not re.search(r'\$ref|anyOf|"title"|null', json.dumps(tools.described()))


@pytest.mark.parametrize(
    ("option", "turns", "candidates"),
    [("llm.agent_turns=3", 3, 3), ("llm.agent_usd=0.45", 4, 4), ("llm.agent_evaluations=2", 16, 2)],
)
def test_an_episode_is_bounded(search, option, turns, candidates):
    with FakeLlm(lambda request: calling("time_kernel", write(1 + turn_of(request)))) as server:
        search(server, option, "llm.price=[100,0]", "budget.calls=17", *ALONE, agent=True)
    first = search.inspect("episodes")[0]
    assert first["ending"] == ("llm.agent_turns" if turns == 16 else option.partition("=")[0])
    assert (first["turns"], len(first["candidates"])) == (turns, candidates)  # The last file is timed too.


@pytest.mark.parametrize(
    ("option", "calls", "evaluations"),
    [("budget.evaluations=4", 3, 4), ("budget.usd=0.25", 2, 3), ("budget.calls=5", 5, 6), ("budget.tokens=1400", 3, 4)],
)
def test_episodes_count_toward_every_budget(search, option, calls, evaluations):
    with FakeLlm(lambda request: calling(write(2), "time_kernel")) as server:
        outcome = search(server, option, "llm.price=[0,1000]", *ALONE, agent=True)
    assert f"Reached {option.partition('=')[0]}" in outcome.out
    assert (len(server.requests), search.inspect()["evaluations"]) == (calls, evaluations)


@pytest.mark.parametrize("saves", [n if n % 4 == 0 else pytest.param(n, marks=pytest.mark.slow) for n in range(1, 13)])
def test_a_stopped_episode_goes_on_from_its_last_stored_turn(search, cli, monkeypatch, saves):
    turns = [calling(write(2), "time_kernel"), calling(write(3), "time_kernel"), calling("finish")]
    count, save = itertools.count(1), Episodes.save_call

    def interrupted(*given, **named):
        if next(count) == saves:
            raise KeyboardInterrupt
        return save(*given, **named)

    monkeypatch.setattr(Episodes, "save_call", interrupted)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with FakeLlm(lambda request: turns[turn_of(request)]) as server:
        assert search(server, "budget.calls=3", *ALONE, agent=True).status == 130
        assert cli("resume", search.folder).status == 0
    assert list(map(turn_of, server.requests)) == [0, 1, 2]
    assert [(e["ending"], e["candidates"]) for e in search.inspect("episodes")] == [("nothing is left to gain", [2, 3])]


def test_episodes_run_side_by_side(search):
    together = threading.Barrier(2, timeout=30)

    def answer(request):
        if "tools" not in request:
            return reply(0.5)
        if turn_of(request) == 1 and not together.broken:
            together.wait()
            met.set()
        return calling(write(2), "time_kernel") if not met.is_set() else calling("finish")

    met = threading.Event()
    with FakeLlm(answer) as server:
        search(server, "budget.calls=12", *ALONE, "llm.concurrency=2", agent=True)
    assert met.is_set()


@pytest.mark.parametrize(
    "refusal",
    [
        Failure(400, '"auto" tool choice requires --enable-auto-tool-choice'),
        Failure(404, "No endpoints found that support tool use."),
        Failure(500, "tools param requires --jinja flag"),
        Failure(422, "Extra inputs are not permitted"),
    ],
)
def test_a_model_that_refuses_tools_keeps_the_other_mutators(search, refusal):
    with FakeLlm(lambda request: refusal if "tools" in request else reply(2)) as server:
        assert search(server, "budget.evaluations=6", *ALONE, agent=True).status == 0
    assert ["tools" in request for request in server.requests] == [True] + [False] * 5
    assert "llm_agent" not in {row["mutator"] for row in search.inspect("candidates")}


def test_a_model_that_ignores_tools_is_paid_for_its_text_and_soon_not_offered_them(search):
    with FakeLlm(lambda request: reply(2)) as server:
        search(server, "budget.evaluations=30", *ALONE, agent=True)
    assert (sum("tools" in request for request in server.requests), len(server.requests)) == (2, 29)


def test_a_file_in_a_last_reply_is_timed_and_no_key_is_stored(episode, search):
    episode(calling(write(2, f"# {KEY}"), "time_kernel"), reply(5))
    assert search.inspect()["best"]["speedup"]["eager"] == 5
    assert not any(KEY.encode() in path.read_bytes() for path in search.folder.iterdir())


def plan(*strategies):
    common = {"op": "insert", "intent": "Go.", "cell": "vector/fused/static", "difficulty": 2, "priority": 0.5}
    edits = [
        common | {"id": name, "title": name, "parent": parent, "predicted": speed} for name, parent, speed in strategies
    ]
    return f"```json\n{json.dumps(edits)}\n```"


@pytest.mark.parametrize("agent", [True, False])
def test_a_planned_refinement_follows_its_parent_and_a_second_design_waits_for_the_first(search, agent):
    steps = []

    def answer(request):
        prompt = prompt_of(request)
        if "you are the planner" in prompt:
            return plan(("tiles", None, 3), ("packed", "tiles", 6), ("other", None, 2)) if not steps else plan()
        with Store.open(search.folder) as store:
            step = re.search(r"This step\. (\w+)", prompt)
            steps.append((step and step[1], store.count_evaluated()))
        return (
            calling(write(2 + len(steps)), ("submit_kernel", {"report": "Spills."})) if agent else reply(2 + len(steps))
        )

    with FakeLlm(answer) as server:
        search(server, "budget.evaluations=4", "llm.judge=false", agent=agent)
    assert [name for name, _ in steps[:1] + sorted(steps[1:], key=str)] == ["tiles", "other", "packed"]
    assert min(evaluated for _, evaluated in steps[1:]) >= 2
    assert any("Its engineer's report: Spills." in prompt for prompt in server.prompts) == agent


def test_long_generated_code_stays_out_of_a_prompt_for_a_new_design(search, write, monkeypatch):
    monkeypatch.setattr("kernelqd.mutators.llm.prompt.BULKY", 100)
    with FakeLlm(plan(("tiles", None, 3)), reply(2)) as server:
        search(server, "task=softmax", "budget.calls=2")
    assert ["kB of generated code are left out" in prompt for prompt in server.prompts] == [True, True]


@pytest.mark.slow
def test_a_later_run_is_shown_the_best_kernel_of_a_similar_task(search, write):
    unlike = write("unlike.py", (search.folder.parent / "task.py").read_text().replace("cumsum", "cumprod"))
    with FakeLlm(reply(3, "# Worth keeping.")) as server:
        search(server, "budget.evaluations=2")
    for folder, options, is_shown in [
        ("a", [], True),
        ("b", [f"task={unlike}"], False),
        ("c", ["memory.enabled=false"], False),
    ]:
        with FakeLlm("No plan.") as server:
            search(server, "budget.calls=6", "llm.judge=false", *options, folder=folder)
        assert any("# Worth keeping." in prompt for prompt in server.prompts) == is_shown


@pytest.mark.parametrize("is_right", [True, False])
def test_a_model_ranks_waiting_kernels_while_it_beats_chance(search, write, monkeypatch, is_right):
    def slowly(self, job, find_duplicate=None):
        order.append((evaluation := evaluation_of(job.source)).fitness)
        threading.Timer(0.15, (future := Future()).set_result, [evaluation]).start()
        return future

    def answer(request):
        listed = re.search(r"RANKING: (.*)", prompt_of(request))[1].split(", ")
        return f"**RANKING:** {', '.join(listed[::-1] if is_right else listed)}"

    order = []
    monkeypatch.setattr(StandIn, "submit", slowly)
    monkeypatch.setattr(StandIn, "capacity", 1)
    files = ",".join(str(write(f"{speed}.py", file(speed))) for speed in range(2, 9))
    with FakeLlm(answer) as server:
        search(server, f"start_from=[{files}]", "llm.rank=true", "budget.evaluations=7", *ALONE)
    assert (order.index(8) < order.index(7)) == is_right
    with Store.open(search.folder) as store:
        assert Ranking(store, None, None).beats_chance == is_right


@pytest.mark.slow
def test_the_tools_on_the_real_evaluator(episode):
    source = (
        'extern "C" void scan(const float* x, float* y, long rows, long cols) { for (long i = 0; i < rows; i++) {\n'
    )
    source += "double sum = 1;\nfor (long j = 0; j < cols; j++) y[i * cols + j] = sum += x[i * cols + j]; } }"
    body = "x = x.contiguous()\ny = torch.empty_like(x)\nk.scan(x, y, *x.shape)\nreturn y"
    text = kernel(body, top=f'from kernelqd.runtime import cpp\nk = cpp(r"""\n{source}\n""")\n')
    seen = episode(
        calling(("write_kernel", {"source": text}), "check_kernel", "profile_baselines"),
        calling(edit("sum = 1", "sum = 0"), "time_kernel", ("profile_kernel", {"machine_code": True})),
        calling(edit("x = x.contiguous()", "x = x.clone().contiguous()"), "time_kernel"),
        calling("finish"),
        stand_in=False,
    )
    assert "elements are off" in seen[0][1]
    assert "cumsum" in seen[0][2]
    assert "Candidate 2 is right" in seen[1][1]
    assert "addsd" in seen[1][2]
    assert "the speed of candidate 2" in seen[2][1]


def test_with_few_tokens_a_second_design_waits_for_the_first_ones_review(search):
    asked = []

    def answer(request):
        if "you are the planner" in prompt_of(request):
            asked.append("plan")
            return plan(("tiles", None, 3), ("other", None, 2)) if len(asked) == 1 else plan()
        asked.append(re.search(r"This step\. (\w+)", prompt_of(request))[1])
        return calling(write(2), "time_kernel") if turn_of(request) < 2 else calling("finish")

    with FakeLlm(answer) as server:
        search(server, "budget.tokens=100000", "budget.calls=6", agent=True)
    assert asked == ["plan", "tiles", "tiles", "tiles", "plan", "other"]
