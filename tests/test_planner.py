"""The plan, with scripted models on a stand-in cluster."""

import json
import re
import shutil
import time
from dataclasses import replace

import pytest
from fake_llm import FakeLlm
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.archive import Plan, Strategy, migrations
from kernelqd.mutators.llm.edits import Unusable
from kernelqd.search.loop import Loop
from kernelqd.search.planner.calibration import Calibration
from kernelqd.search.planner.edits import Draft, edits_in
from sqlite_utils import Database
from stand_in import prompt_of, reply

QUIET = ("llm.judge=false", "llm.evolve_every=null")


def insert(name, predicted, parent=None, **more):
    named = {"id": name, "parent": parent, "title": name, "intent": f"Do {name}."}
    return {"op": "insert", **named, "difficulty": 2, "predicted": predicted, "priority": 0.5} | more


def fenced(*edits):
    return f"Some thoughts [1].\n```json\n{json.dumps(edits, indent=1)}\n```"


def is_planning(prompt):
    return "you are the planner" in prompt


class Valley:
    """A model on a landscape where polish reaches 1.5x, and 4x lies behind packing, which is slower and tricky.

    Asked to make a kernel faster, it takes the next step from there. From a plain kernel that is polish or, as
    often, packing. So every search is offered the way to the optimum.
    """

    def __init__(self, plan):
        self.plan, self.asked, self.packings = plan, 0, 0

    def __call__(self, request):
        prompt = prompt_of(request)
        if is_planning(prompt):
            closed = map(int, re.findall(r"Strategy (\d+), JUST CLOSED", prompt))
            lessons = [{"op": "update", "id": number, "lesson": f"Lesson {number}."} for number in closed]
            return fenced(*(lessons if "# The plan" in prompt else self.plan))
        start = "".join(re.findall(r"the file to start from\n\n```python(.*?)```", prompt, re.DOTALL))
        self.asked += 1
        step = "".join(re.findall(r"This step\. (\w+)", prompt)) or ("pack" if self.asked % 2 else "polish")
        if "It was refused" in prompt:
            return reply(0.7, "PACKED = True")
        if "PACKED" in start and step != "pack":
            return reply(4, "PACKED = True")
        if step == "pack":
            self.packings += 1
            return reply(0.7, "PACKED = True" + "\nERROR = 'a tail is off'" * (self.packings == 1))
        return reply(1.5 if step == "polish" else 1.0)


VALLEY = [insert("polish", 1.6), insert("pack", 0.8), insert("tile", 3.5, "pack")]


@pytest.mark.slow
def test_the_planner_crosses_a_slower_step_and_a_failure_where_greedy_search_does_not(search):
    with FakeLlm(greedy := Valley(VALLEY)) as server:
        search(server, "budget.evaluations=30", *QUIET, "search.plan_share=0", "search.islands=1", folder="greedy")
    assert greedy.packings > 2  # With one cell the grid is greedy: it keeps the best kernel alone.
    assert search.inspect(folder="greedy")["best"]["speedup"]["eager"] == 1.5

    with FakeLlm(Valley(VALLEY)) as server:
        assert search(server, "budget.evaluations=16", *QUIET, "search.plan_share=1", "llm.concurrency=1").status == 0
    assert search.inspect()["best"]["speedup"]["eager"] == 4
    polish, pack, tile = search.inspect("plan")
    assert (pack["state"], pack["predicted"], pack["measured"], pack["lesson"]) == ("closed", 0.8, 0.7, "Lesson 2.")
    assert (tile["parent"], tile["measured"], polish["measured"]) == (pack["id"], 4, 1.5)
    candidates = {each["id"]: each for each in search.inspect("candidates")}
    assert candidates[tile["candidates"][0]]["parents"] == [pack["best"]]
    assert "wrong" in [each["status"] for each in candidates.values() if each["id"] < pack["best"]]
    assert any("Predicted 0.80x, measured 0.70x" in prompt for prompt in server.prompts)


def test_a_strategy_is_repaired_and_attempted_afresh_before_it_is_given_up(search, cli):
    def answer(request):
        prompt = prompt_of(request)
        if is_planning(prompt):
            return fenced(*([] if "# The plan" in prompt else [insert("[red]hard\x1b[2J", 3)]))
        return reply(more="ERROR = 'no'" * ("This step." in prompt))

    with FakeLlm(answer) as server:
        search(server, "budget.evaluations=20", *QUIET)
    (hard,) = search.inspect("plan")
    kinds = [each["mutator"] for each in search.inspect("candidates") if each["strategy"]]
    assert kinds == ["llm_plan", "llm_repair", "llm_repair", "llm_plan"]
    assert (hard["state"], hard["measured"]) == ("closed", None)
    drawn = cli("inspect", search.folder, "plan").out
    assert re.search(r"3\.00x +failed .*\[red\]hard", drawn)
    assert "\x1b" not in drawn


def test_several_strategies_are_worked_on_at_once_but_no_more_than_allowed(search):
    plan = [insert(f"way{n}", 2 + n) for n in range(5)]
    with FakeLlm(lambda request: fenced(*plan) if is_planning(prompt_of(request)) else reply(1.1)) as server:
        search(
            server, "budget.evaluations=5", *QUIET, "search.plan_share=1", "search.strategies=2", "search.patience=99"
        )
    assert [each["state"] for each in search.inspect("plan")] == ["open"] * 3 + ["active"] * 2


def test_a_refused_plan_is_sent_back_once_and_useless_ones_leave_the_search_going(search):
    bad = fenced(insert("fine", 2), {"op": "update", "id": 1, "measured": 9})
    with FakeLlm(lambda request: bad if is_planning(prompt_of(request)) else reply(1.2)) as server:
        assert search(server, "budget.evaluations=30", *QUIET).status == 0
    asked = list(filter(is_planning, server.prompts))
    assert "None of it was applied. Edit 2, measured: Extra inputs" in asked[1]
    assert 2 <= len(asked) <= 6
    assert (search.inspect("plan"), search.inspect()["evaluations"]) == ([], 30)


def test_a_kernel_in_place_of_a_plan_is_taken(search):
    with FakeLlm(reply(3), "Nothing.") as server:
        search(server, "budget.evaluations=2", "llm.concurrency=1")
    assert is_planning(server.prompts[0])
    assert search.inspect()["best"]["speedup"]["eager"] == 3


@pytest.mark.slow
def test_the_plan_survives_a_resume_exactly(search, cli, monkeypatch):
    seen = []

    def state(loop):
        loop._selection.settle()
        planner = loop._selection._planner
        evidence = {n: (each.stale, each.measured, each.attempts) for n, each in planner.plan.evidence.items()}
        live = planner.plan.live("llm")
        outlooks = [pytest.approx(planner._outlook(each, loop._selection.grid.thresholds())) for each in live]
        return dict(planner.plan.strategies), {n: each for n, each in evidence.items() if each[2]}, outlooks

    def stopping(self, go_on=Loop._choose):
        if self._budget.evaluations >= 9:
            seen.append(state(self))
            raise KeyboardInterrupt
        go_on(self)

    def starting(self, search=Loop.search):
        seen.append(state(self))
        return search(self)

    with FakeLlm(Valley(VALLEY)) as server:
        with monkeypatch.context() as patch:
            patch.setattr(Loop, "_choose", stopping)
            assert search(server, "budget.evaluations=20", *QUIET, "search.plan_share=1").status == 130
        monkeypatch.setattr(Loop, "search", starting)
        assert cli("resume", search.folder).status == 0
    assert seen[0] == seen[1]
    assert len(seen[0][0]) == 3
    assert sum(is_planning(prompt) and "# The plan" not in prompt for prompt in server.prompts) == 1
    assert search.inspect()["best"]["speedup"]["eager"] == 4


@pytest.mark.slow
def test_what_paid_reaches_the_next_runs_plan_unless_memory_is_off(search, cli, tmp_path):
    options = ("budget.evaluations=16", *QUIET, "search.plan_share=1")
    with FakeLlm(Valley(VALLEY)) as server:
        search(server, *options)
    lessons = cli("memory", "--json").json
    assert {each["title"]: round(each["gain"], 1) for each in lessons}["tile"] == round(4 / 0.7, 1)
    assert "5.71x" in cli("memory").out
    shared = shutil.copy(tmp_path / "data/kernelqd/memory.sqlite", tmp_path / "the téam's.sqlite")
    for folder, more, is_told in [("on", [], True), ("off", ["memory.enabled=false"], False)]:
        with FakeLlm(Valley(VALLEY)) as server:
            search(server, *options, *more, folder=folder)
        assert ("5.71 times the speed that it had to beat. Do tile." in "".join(server.prompts)) == is_told
    assert len({each["run"] for each in cli("memory", "--json").json}) == 2
    assert cli("memory", "--reset", "--json").json == []
    assert cli("memory", "--add", shared, "--json").json == cli("memory", "--add", shared, "--json").json == lessons

    shared.write_text("my notes " * 200)
    with FakeLlm(Valley(VALLEY)) as server:
        outcome = search(server, *options, f"memory.file={shared}", folder="damaged")
    assert (outcome.status, cli("memory", "--file", shared, "--reset").status) == (0, 2)
    assert "The run does without it" in outcome.out
    assert shared.read_text() == "my notes " * 200


def strategy(predicted, difficulty=1):
    return Strategy(None, "llm", "", "", None, difficulty, predicted, 2.0, 0.5)


def test_predictions_are_corrected_by_their_record():
    record = Calibration()
    assert record.expected(strategy(4)) == pytest.approx(1.386, abs=1e-3)
    for predicted in (3, 4, 6, 8) * 3:
        record.tell(strategy(predicted), 2 * (predicted / 2) ** 0.25)
        record.tell(strategy(predicted, difficulty=5), None)
    assert 2.718 ** record.expected(strategy(8)) == pytest.approx(2 * 4**0.25, rel=0.1)
    assert record.chance(strategy(3, difficulty=5)) < 0.15 < 0.9 < record.chance(strategy(3))


def planted():
    """Strategy 1 is closed, with 2 open below it; 3 is active; 4 is synthesis's."""
    migrations.migrate(db := Database(memory=True))
    plan = Plan(db)
    for changes in ({"state": "closed"}, {"parent": 1}, {"state": "active"}, {"author": "rules"}):
        plan.save(replace(strategy(3), **changes))
    return db, plan


def edited(plan, text, were_open=(2,)):
    draft = Draft(plan, 2.5, 1, were_open, lambda number: number == 7)
    draft.apply(edits_in(text))
    draft.commit()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"op": "update", "id": 1, "predicted": 1}, "closed, so its predicted can no longer change"),
        ({"op": "update", "id": 3, "intent": "Else."}, "active, so its intent"),
        ({"op": "update", "id": 2, "measured": 5}, "measured: Extra inputs"),
        ({"op": "update", "id": 2, "state": "closed"}, "state: Extra inputs"),
        ({"op": "prune", "id": 4}, "no strategy 4"),
        ({"op": "delete", "id": 2}, "Edit 2"),
        (insert("b", 2, parent="b"), "no strategy b"),
        (insert("a", 2), "given twice"),
        (insert("b", float("nan")), "predicted"),
        (insert("b", 2, start=8), "right candidate"),
        (insert("b", 2, cell="fast"), "a cell is"),
    ],
)
def test_one_bad_edit_refuses_them_all(edit, message):
    db, plan = planted()
    with pytest.raises(Unusable, match=message):
        edited(plan, fenced(insert("a", 2), edit))
    assert plan.strategies == Plan(db).strategies == planted()[1].strategies


def test_pruning_spares_what_has_closed_and_a_late_update_spares_a_prediction():
    db, plan = planted()
    edits = [insert("a", 2, 2, cell="Vector/fused/static"), {"op": "prune", "id": 1}]
    edited(plan, fenced(*edits, {"op": "update", "id": 3, "predicted": 9, "priority": 1}), were_open=(2, 3))
    after = Plan(db).strategies
    assert [each.state for each in after.values()] == ["closed", "pruned", "active", "open", "pruned"]
    assert (after[3].predicted, after[3].priority, after[5].target) == (3, 1, (1, 3, 1))


VALUES = st.none() | st.integers(-1, 8) | st.floats() | st.sampled_from(["a", "b", "2", "\ud800", 10**30, [], {}])
CHANGES = st.dictionaries(st.sampled_from([*insert("", 0), "lesson", "start", "cell"]), VALUES, max_size=2)
EDITS = st.sampled_from([insert("a", 2), insert("b", 2, "a"), {"op": "prune", "id": 2}, {"op": "update", "id": 2}])


@given(st.lists(st.builds(dict.__or__, EDITS, CHANGES), max_size=4), st.text(max_size=20), st.integers(0, 9))
def test_any_reply_leaves_a_sound_tree(edits, noise, cut):
    db, plan = planted()
    before, text = dict(plan.strategies), noise + fenced(*edits)
    try:
        edited(plan, text if cut else text[: len(text) // 2])
    except Unusable:
        assert plan.strategies == before
    assert sorted(each.id for _, each in Plan(db).walk()) == list(plan.strategies)
    assert all(0 < each.predicted < 1e7 for each in plan.strategies.values())


def test_the_bandit_keeps_to_its_share_while_the_planner_waits_for_the_model(search):
    def answer(request):
        time.sleep(0.3 if is_planning(prompt_of(request)) else 0.02)
        return Valley([insert("polish", 2)])(request)

    with FakeLlm(answer) as server:
        search(server, "budget.evaluations=11", *QUIET, "search.patience=99", "llm.concurrency=4")
    assert [bool(each["strategy"]) for each in search.inspect("candidates")[1:]].count(False) == 2
