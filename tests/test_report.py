import base64
import gzip
import json
import re
import subprocess
import sys

import pytest
import written_runs
from browser import CHROMIUM, Browser
from kernelqd.archive import Store
from kernelqd.archive.sweep import Member, Sweep
from kernelqd.cli.report import charts, texts
from written_runs import AS_SHOWN, SERVER, add, timed, writing


class Report:
    def __init__(self, file):
        self.file, self.html = file, file.read_text(encoding="utf-8")
        self.body = self.html[self.html.index("<body>") : self.html.index("<dialog")]
        self.words = " ".join(re.sub(r"<[^>]*>", " ", self.body).split())
        self.data = json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data">([^<]*)', self.html)[1])))

    def traces(self, name):
        return [trace for figure in self.data["figures"] for trace in figure["data"] if trace["name"] == name]


@pytest.fixture(scope="module")
def report(cli, tmp_path_factory):
    def call(*folders):
        outcome = cli("report", *folders, "--to", file := tmp_path_factory.mktemp("pages") / "é #1.html")
        assert outcome.status == 0, outcome.err
        return Report(file)

    return call


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    return report(written_runs.with_llm(tmp_path_factory.mktemp("a run")))


@pytest.fixture(scope="module")
def comparison(report, tmp_path_factory):
    home = tmp_path_factory.mktemp("sweep")
    written_runs.plain(home / "1", 2.0, seed=1)
    written_runs.plain(home / "2", 4.0, seed=2)
    written_runs.plain(home / "3", 6.0, confirmed=False)
    written_runs.plain(home / "4", 8.0, "there")
    members = [Member(str(number), f"<i>{number}", []) for number in range(1, 5)]
    Sweep(home, [*members, Member("5", "absent", [], "Cannot read the task.")]).save()
    return report(home)


def test_the_confirmed_figure_leads_and_is_kept_apart_from_the_searchs(page):
    assert "Confirmed in fresh processes 3.00x over eager 95% interval 2.90 to 3.10" in page.words
    by_evaluations, by_dollars = page.traces("best figure so far")
    assert (by_evaluations["x"], by_evaluations["y"]) == ([1, 2, 4, 7], [0.5, 1.5, 3.5, 3.5])
    assert by_dollars["x"] == [0, 0, 3.25, 3.75]
    assert [each["y"] for each in page.traces("confirmed")] == [[3.0], [3.0]]
    assert [(each["x"], each["y"]) for each in page.traces("LLM")] == [([2.75], [3.0])]
    assert [each["x"] for each in page.traces("#4, confirmed") + page.traces("eager")] == [
        [0.1],
        [pytest.approx(0.1 / 3)],
    ]


def test_other_hardware_and_the_users_server_are_left_out(page):
    assert "Times from another machine are left out" in page.words
    assert "9.00x" not in page.words + json.dumps([page.data["figures"], page.data["runs"]["r1"]["rows"]])
    assert SERVER not in page.html + json.dumps(page.data)


def test_a_roofline_is_in_the_machines_units_where_the_run_has_its_peaks(report, tmp_path):
    roof = {"workload": "n=1", "bytes": 1e6, "flops": 5e7, "limit": "arithmetic", "peak_flops": 4e11, "bandwidth": 2e10}
    with Store.open(written_runs.plain(tmp_path), to_write=True) as store:
        store.set(rooflines=[roof])
    page = report(tmp_path)
    (line,), (bar, point) = page.traces("roof"), sorted(page.traces("#1, confirmed"), key=lambda each: each["type"])
    assert (line["x"][1], line["y"][1:], point["x"], point["y"]) == (20, [400, 400], [50], [100])
    assert bar["text"] == ["10%, 500.0 µs, 100.0 GFLOP/s"]


@pytest.mark.parametrize(
    ("kind", "words"),
    [("empty", "Nothing has been evaluated"), ("all_failed", "is N, not N"), ("unmeasured", "no device to run on")],
)
def test_a_run_with_no_timing_shows_no_speed(report, tmp_path, kind, words):
    page = report(getattr(written_runs, kind)(tmp_path))
    assert words in page.words
    assert (page.data["figures"], re.findall(r"\d\.\d+x", page.words + json.dumps(page.data))) == ([], [])


def test_a_live_run_is_unconfirmed_and_is_left_as_it_is(report, tmp_path):
    before = (written_runs.plain(tmp_path, confirmed=False) / "store.sqlite").read_bytes()
    with Store.open(tmp_path, to_write=True):
        page = report(tmp_path)
    assert re.search("running: .* not yet confirmed 2.50x over eager This is the highest", page.words)
    assert (page.traces("confirmed"), (tmp_path / "store.sqlite").read_bytes()) == ([], before)


def test_runs_are_compared_by_confirmed_figures_on_one_hardware(comparison, report, tmp_path):
    assert [each["x"] for each in comparison.traces("over eager")] == [[2.0, 4.0]]
    assert (len(comparison.traces("&lt;i&gt;3")), comparison.traces("&lt;i&gt;4")) == (2, [])
    for words in ("seed=2", "unconfirmed", "Cannot read the task."):
        assert words in comparison.words
    assert "Geometric mean" not in comparison.words
    alike = report(*(written_runs.plain(tmp_path / str(speed) / "run", speed) for speed in (2, 8)))
    assert "Geometric mean 4.00x" in alike.words
    assert "8/run" in alike.words


def test_a_large_run_lists_all_and_says_what_is_left_out(report, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "MOST_DOSSIERS", 5)
    monkeypatch.setattr(charts, "MOST_POINTS", 10)
    with writing(tmp_path) as store:
        add(store, timed(0.2, (0, 0, 0)), "a slow elite")
        for number in range(2, 41):
            add(store, timed(100 / number, (1, 1, 1)), f"shared\n{number}")
    page = report(tmp_path)
    run = page.data["runs"]["r1"]
    assert (len(run["rows"]), sorted(run["dossiers"]), page.data["lines"].count("shared")) == (40, list("12345"), 1)
    assert "holds the source, diff and prompt of 5" in page.words
    assert len(page.traces("10 of 40 candidates")[0]["x"]) == 10


def test_only_an_earlier_report_is_overwritten(cli, tmp_path, write, monkeypatch):
    folder, mine = written_runs.plain(tmp_path / "run"), write("mine.html", "<!doctype html>")
    for _ in range(2):
        assert cli("report", folder, "--json").json["file"] == str(folder / "report.html")
    for to in (mine, folder / "store.sqlite", folder, mine / "below.html"):
        outcome = cli("report", folder, "--to", to)
        assert (outcome.status, str(to) in outcome.err) == (2, True)
    assert (mine.read_text(), cli("report", folder, tmp_path / "absent").status) == ("<!doctype html>", 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.access", lambda path, mode: path != folder)  # Root may write anywhere.
    assert cli("report", folder, "--json").json["file"] == str(tmp_path / "run-report.html")


def test_no_heavy_library_is_imported():
    heavy = "torch hydra litellm ribs plotly".split()
    code = f"import sys, kernelqd.cli.report; print(*set({heavy}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("There is no Chromium: install Debian's chromium-headless-shell, or name one in CHROMIUM.")
    with Browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


def test_in_a_browser_the_page_works_alone_and_text_stays_text(browser, page):
    browser.open(page.file)
    assert len(browser.texts(".chart:has(.trace)")) == len(page.data["figures"]) == 5
    assert browser.texts("figure.kernel pre > div") == ["import torch", f"STEP = 2  # {AS_SHOWN}"]

    browser.point_at("[aria-label='Measured against predicted'] .point")
    browser.until("document.querySelector('.hovertext')")
    assert browser.texts(".hovertext tspan.line")[0] == AS_SHOWN
    browser.point_at("[aria-label='Measured against predicted'] .point", click=True)
    browser.until("document.querySelector('dialog[open]')")
    for tab, line in ((2, f"+STEP = 2  # {AS_SHOWN}"), (3, f"Asked: {AS_SHOWN}"), (4, f"Said: {AS_SHOWN}")):
        browser.point_at(f".tabs button:nth-child({tab})", click=True)
        assert browser.texts("dialog .code pre > div")[-1] == line
    browser.point_at("dialog .close", click=True)

    browser.point_at(".grid a.slower", click=True)
    browser.until("document.querySelector('dialog[open] h2')?.textContent.includes('Candidate 1')")
    assert browser.texts("dialog .code") == ["the reference"]
    browser.point_at("dialog .close", click=True)

    browser.point_at("input", click=True)
    browser.send("Input.insertText", text="compile_error")
    assert browser.texts("[data-list] td:first-child") == ["#5", "#6"]
    browser.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    browser.until("!document.querySelector('.code:empty')")
    assert f"+{AS_SHOWN}" in browser.texts(".text.diff .added")
    assert (browser.texts("img"), browser.evaluate("window.ran")) == ([], None)
    assert (browser.requests, browser.complaints) == ([page.file.as_uri()], [])

    browser.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))")
    assert (browser.evaluate("window.ran"), "Content Security Policy" in str(browser.complaints)) == (None, True)


def test_in_a_narrow_browser_a_comparison_opens_each_run(browser, comparison):
    browser.open(comparison.file, width=380)
    assert browser.texts("[aria-label='Confirmed speed-ups'] .ytick") == ["<i>1", "<i>2"]
    browser.point_at("#all a[href='#r2']", click=True)
    browser.until("document.body.dataset.drawn === 'r2'")
    assert browser.texts("article:not([hidden]) strong") == ["4.00x"]
    assert len(browser.texts("#r2 .chart:has(.trace)")) == 3
    assert (browser.evaluate("document.documentElement.scrollWidth") <= 380, browser.complaints) == (True, [])
