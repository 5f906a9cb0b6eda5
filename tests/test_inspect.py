import io
import re

import pytest
import written_runs
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.cli.failures import LONGEST, cause_of
from kernelqd.cli.inspect import PARTS
from kernelqd.cli.main import run
from written_runs import AS_SHOWN, MARKUP


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return written_runs.with_llm(tmp_path_factory.mktemp("a run"))


@pytest.fixture
def on_terminal(monkeypatch):
    """What a command prints on a colour terminal of 80 columns."""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def call(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr("os.environ", {"COLUMNS": "80", "TERM": "xterm"})
            patch.setattr("sys.stdout", screen := Terminal())
            assert run(list(map(str, arguments))) == 0
        return screen.getvalue()

    return call


def test_the_grid_is_a_heat_map_that_needs_no_colour(cli, folder):
    for shown in (cli("inspect", folder, "grid").out, cli("inspect", folder).out):
        rows = [line.split() for line in shown.splitlines() if line.count("·") > 4]
        assert rows[0][:3] == ["scalar", "░░0.50x", "·"]
        assert (rows[1][8], rows[7][8], len(rows)) == ("▓▓1.50x", "██3.00x", 8)
    cells = cli("inspect", folder, "grid", "--json").json["cells"]
    assert [(each["id"], each["name"]) for each in cells][1:] == [
        (2, "vector/fused/static"),
        (4, "register-tiled/fused/cooperative"),
    ]
    assert [each["id"] for each in cli("inspect", folder, "elites", "--json").json] == [4, 2, 1]


@pytest.mark.parametrize("part", [[], *([each] for each in PARTS), [4]])
def test_a_terminal_gets_only_colours_and_tables_that_fit(on_terminal, folder, part):
    shown = re.sub(r"\x1b\[[\d;]*m", "", on_terminal("inspect", folder, *part))
    assert "\x1b" not in shown
    assert "9.00x" not in shown  # It was timed on other hardware.
    assert [line for line in shown.splitlines() if len(line) > 80 and re.search(r"\S {2,}\S", line)] == []


def test_a_candidate_comes_with_its_diff_its_verdict_and_its_call(cli, folder):
    found = cli("inspect", folder, 4, "--json").json
    assert (found["base"], found["confirmed"], found["call"]["reply"]) == (2, True, f"Said: {MARKUP}")
    assert found["diff"].splitlines()[1:] == [" import torch", "-STEP = 1", f"+STEP = 2  # {MARKUP}"]
    shown = cli("inspect", folder, "#4").out
    for part in (f"Asked: {AS_SHOWN}", f"Said: {AS_SHOWN}", "\n-STEP = 1\n", "3.00x eager, confirmed", "2.90 to 3.10"):
        assert part in shown
    assert "1.50x eager, unconfirmed" in cli("inspect", folder, 2).out
    assert cli("inspect", folder, 8).out.endswith("pending\n")


def test_failures_are_grouped_by_cause(cli, folder):
    first, second = cli("inspect", folder, "failures", "--json").json
    assert (first["cause"], first["count"], first["candidates"]) == ("'…' was not declared", 2, [5, 6])
    assert (second["status"], second["example"]) == ("rejected", MARKUP)
    assert re.search(r"2 +compile_error +5,6 ", cli("inspect", folder, "failures").out)


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        (
            "On the task's inputs (rows=8, shape=(2, 3)): output[3, 17] is -1.5e-07, not 0.25 (allowed error 1e-06); "
            "1,024 of 4,096 elements are off.",
            "On the task's inputs: output[…] is N, not N (allowed error N); N of N elements are off.",
        ),
        (
            "<stdin>: In function 'f':\n<stdin>:4:9: error: 'vexp' was not declared in this scope; did you mean 'exp'?"
            "\n<stdin>:9:1: error: expected ';'",
            "'…' was not declared in this scope",
        ),
        ('kernel.cu(12): error: identifier "half8" is undefined', "identifier '…' is undefined"),
        (
            "CompilationError: at 5:11:\n    x = tl.arange(0, 3)\nValueError: arange's range must be a power of 2",
            "ValueError: arange's range must be a power of N",
        ),
        (
            "On loading the file: OSError: cannot open /tmp/a1/k.so at 0x7f3a (line 3: load())",
            "On loading the file: OSError: cannot open PATH at N",
        ),
        ("output is a float16 tensor of shape (4,), not None.", "output is a float16 tensor of shape (…), not None."),
    ],
)
def test_a_cause_is_a_reason_without_its_particulars(reason, cause):
    assert cause_of(reason) == cause


@given(st.text(), st.integers(), st.floats(allow_nan=False, allow_infinity=False))
def test_any_reason_has_a_cause_of_one_line_that_its_numbers_do_not_change(text, index, value):
    assert 0 < len(cause := cause_of(text)) <= LONGEST
    assert "\n" not in cause
    assert cause_of(f"output[{index}] is {value:.9g}, not {index:,}.") == "output[…] is N, not N."


def test_the_cost_is_by_model_and_purpose(cli, folder):
    cost = cli("inspect", folder, "cost", "--json").json
    assert (cost["seconds"], cost["evaluations"], cost["llm"]["usd"]) == (90, 7, 3.75)
    bills = [(each["purpose"], each["calls"], each["prompt_tokens"], each["usd"]) for each in cost["models"]]
    assert bills == [("mutate", 2, 2000, 3.0), ("judge", 1, 1000, 0.5), ("plan", 1, 1000, 0.25)]
    assert cost["mutators"][0] == {"mutator": "synthesis", "candidates": 6, "right": 3, "elites": 2}
    assert re.search(r"large +kernels +2 +2,000 +0 +200 +\$3.00", cli("inspect", folder, "cost").out)


@pytest.mark.parametrize("kind", ["empty", "all_failed", "unmeasured"])
def test_a_run_with_no_timing_shows_no_speed(cli, tmp_path, kind):
    folder = getattr(written_runs, kind)(tmp_path)
    for part in [[], *([each] for each in PARTS)]:
        outcome = cli("inspect", folder, *part)
        assert (outcome.status, bool(outcome.out), re.findall(r"\dx\b", outcome.out)) == (0, True, [])
        assert '"eager"' not in str(cli("inspect", folder, *part, "--json").json).replace("'", '"')
    assert ("warp" in cli("inspect", folder, "grid").out) == (kind == "unmeasured")


def test_a_mistyped_part_gets_the_nearest(cli, folder):
    outcome = cli("inspect", folder, "failure")
    assert (outcome.status, "Did you mean failures?" in outcome.err) == (2, True)
