"""Cells, timings and tolerances. No test here depends on how fast anything is."""

import os
import random
import subprocess

import pytest
import torch
from helpers import kernel, spec, task_text
from kernelqd.conf import EvalConfig, UsageError
from kernelqd.evaluators import Job, cell_name
from kernelqd.evaluators.backends.arena import create_host_arena
from kernelqd.evaluators.correctness.compare import compare
from kernelqd.evaluators.correctness.oracle import Oracle
from kernelqd.evaluators.correctness.trials import Trials
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.evaluators.protocol.errors import Refusal
from kernelqd.evaluators.protocol.results import WORKING_SETS, Peaks
from kernelqd.evaluators.timing import load, roofline
from kernelqd.evaluators.timing.feed import SlidingFeed
from kernelqd.evaluators.timing.statistics import median_with_interval
from kernelqd.evaluators.timing.timer import AUDIT_TRIES, InterleavedTimer
from kernelqd.evaluators.timing.workload import OperatorCounter
from kernelqd.tasks import TaskSpec
from kernelqd.tasks.draws import Draws
from kernelqd.tasks.task import Task

EAGER = EvalConfig(baselines=["eager"])
VECTOR = "each(cols, [&](auto j) { store(y + i * cols, j, load(x + i * cols, j) * 2.0f); });"


@pytest.fixture(scope="module")
def doubling():
    with Evaluator(spec("x * 2"), EAGER) as evaluator:
        yield evaluator


def doubler(body=VECTOR, pragma="", name="twice", after="return y", more=""):
    source = f"""#include "simd.h"\nusing namespace simd;\n{more}
        extern "C" void {name}(const float* x, float* y, long rows, long cols) {{
            {pragma}
            for (long i = 0; i < rows; i++) {{ {body} }}
        }}"""
    launch = f"x = x.contiguous()\ny = torch.empty_like(x)\nk.{name}(x, y, *x.shape)\n{after}"
    return kernel(launch, top=f"from kernelqd.runtime import cpp\nk = cpp({source!r})\n")


@pytest.mark.parametrize(
    ("source", "cell"),
    [
        (kernel("x + x"), "scalar/library/serial"),
        (doubler(), "vector/fused/serial"),
        (
            doubler('for (long j = 0; j < cols; j++) { y[i * cols + j] = 2 * x[i * cols + j]; asm(""); }'),
            "scalar/fused/serial",
        ),
        (
            doubler(VECTOR.replace("store", "prefetch(x, j); store"), "#pragma omp parallel for"),
            "streamed/fused/static",
        ),
        (doubler(pragma="#pragma omp parallel for schedule(guided)", after="return y * 1"), "vector/mixed/dynamic"),
        (
            doubler(
                f"{VECTOR}\n#pragma omp barrier\n", "#pragma omp parallel", after="k.twice(x, y, *x.shape)\nreturn y"
            ),
            "vector/staged/cooperative",
        ),
    ],
    ids=range(6),
)
def test_the_cell_comes_from_the_compiled_code_and_the_run(doubling, source, cell):
    evaluation = doubling.evaluate(Job(source, "search"))
    assert cell_name(evaluation.cell) == cell, evaluation.reason


def test_names_comments_and_unused_code_leave_the_cell_unchanged(doubling):
    boast = f"""// #pragma omp parallel for schedule(dynamic): register-tiled, prefetch, GOMP_barrier
        extern "C" void never_called(const float* x, float* y, long cols) {{
            #pragma omp parallel for schedule(dynamic)
            for (long i = 0; i < cols; i++) {{ {VECTOR.replace("store", "stream")} }}
        }}"""
    source = doubler(name="GOMP_parallel_prefetch_barrier_dynamic", more=boast)
    assert cell_name(doubling.evaluate(Job(source, "search")).cell) == "vector/fused/serial"


@pytest.mark.parametrize(
    ("source", "status", "reason"),
    [
        ("def broken(:", "compile_error", "line 1"),
        ("x = 1", "rejected", "does not define ModelNew"),
        (kernel("x * 2", top="from kernelqd.tasks import read_task\n"), "rejected", "imports kernelqd.tasks"),
        (kernel("x * 2", top="import kernelqd.runtime\n"), "rejected", "from kernelqd.runtime import"),
        (doubler("nonsense;"), "compile_error", "nonsense"),
        (kernel("x * 2", top="import no_such_module\n"), "runtime_error", "line 5: import no_such_module"),
        (kernel("raise NotImplementedError\nreturn x"), "rejected", "may not decline"),
    ],
    ids=range(7),
)
def test_a_refusal_says_why(doubling, source, status, reason):
    evaluation = doubling.evaluate(Job(source, "search"))
    assert (evaluation.status, evaluation.cell) == (status, None)
    assert reason in evaluation.reason


@pytest.mark.slow
def test_losers_are_timed_briefly_challengers_again_and_quotes_at_length(doubling):
    source, cell = kernel("x * 2"), (0, 0, 0)
    jobs = Job(source, "search", {cell: 1e6}), Job(source, "search", {cell: 1e-6}), Job(source, "confirm")
    loser, challenger, quoted = map(doubling.evaluate, jobs)
    assert [each.reason for each in (loser, challenger, quoted)] == [""] * 3
    assert loser.timings[0].rounds < challenger.timings[0].rounds < quoted.timings[0].rounds
    ratio = quoted.ratio("eager")
    assert ratio.low <= ratio.median <= ratio.high
    assert quoted.coverage.unseen_shapes == 5
    assert quoted.speedup["compile"] is None


@pytest.mark.slow
def test_the_audit_outlasts_a_burst_of_other_work(doubling, monkeypatch):
    delays, batch = [1.0] * (AUDIT_TRIES + 2), InterleavedTimer._audited_batch

    def delayed(timer, feed):
        return batch(timer, feed) + (delays.pop() if delays else 0)

    monkeypatch.setattr(InterleavedTimer, "_audited_batch", delayed)
    monkeypatch.setattr("kernelqd.evaluators.timing.timer.AUDIT_SECONDS", 15)
    evaluation = doubling.evaluate(Job(kernel("x * 2"), "confirm"))
    assert (evaluation.status, delays) == ("ok", []), evaluation.reason


@pytest.mark.parametrize(("peak", "is_kept"), [(1e3, False), (1e15, True)])
def test_peaks_that_a_kernel_beats_are_not_kept_for_the_next_run(doubling, monkeypatch, tmp_path, peak, is_kept):
    peaks, file = Peaks(peak, [peak] * len(WORKING_SETS)), tmp_path / "peaks.json"
    monkeypatch.setattr(roofline, "peaks_file", lambda: file)
    roofline.save_peaks(peaks)
    monkeypatch.setattr(doubling._testbed, "peaks", peaks)
    assert doubling.evaluate(Job(kernel("x * 2"), "search")).status == "ok"
    assert file.exists() == is_kept


@pytest.mark.parametrize(("is_causal", "keys"), [(False, 32), (True, 16)])
def test_attention_counts_towards_the_roofline(is_causal, keys):
    x = torch.randn(2, 3, 32, 8)
    with OperatorCounter() as counting:
        torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=is_causal)
    assert (counting.kind, counting.flops) == ("attention", 4 * x.numel() * keys)


@pytest.mark.parametrize(("name", "more"), [("flash", (0.0, True)), ("efficient", (None, False, 0.0, True))])
def test_a_gpus_causal_attention_counts_as_the_cpus_does(name, more):
    x = torch.empty(2, 3, 32, 8, dtype=torch.float16, device="meta")
    with OperatorCounter() as counting:
        getattr(torch.ops.aten, f"_scaled_dot_product_{name}_attention")(x, x, x, *more)
    assert counting.flops == 4 * x.numel() * 16


@pytest.mark.slow
def test_every_workload_is_checked_and_timed():
    task = TaskSpec("test", task_text("x * 2") + "WORKLOADS = [{'rows': 3}, {'rows': 50}]")
    with Evaluator(task, EAGER) as evaluator:
        timings = evaluator.evaluate(Job(kernel("x + x"), "search")).timings
        declining = kernel("if len(x) == 50:\n    raise NotImplementedError\nreturn x + x")
        assert evaluator.evaluate(Job(declining, "search")).status == "rejected"
    assert [timing.workload for timing in timings] == ["rows=3, cols=70", "rows=50, cols=70"]


@pytest.mark.parametrize(("line", "config"), [("ALLOW_TF32 = True", {}), ("", {"tolerance": 5e-3})])
@pytest.mark.slow
def test_lower_precision_passes_where_it_is_allowed_and_the_baseline_may_use_it(line, config):
    with Evaluator(TaskSpec("test", task_text("x * 2") + line), EvalConfig(["eager"], **config)) as evaluator:
        assert evaluator.evaluate(Job(kernel("x * 2.001"), "search")).status == "ok"
        assert evaluator.evaluate(Job(kernel("x * 2.1"), "search")).status == "wrong"
        assert evaluator.builder.workers.options.precision == "high"


def verdict(task, change):
    oracle, inputs = Oracle(task, 1), task.inputs(1)
    try:
        compare({"output": change(*inputs)}, oracle.expect(inputs), oracle, inputs)
    except Refusal:
        return False
    return True


def test_the_references_own_casts_are_kept_and_its_arithmetic_is_promoted():
    task = Task(spec("(x.half() * 3).float()"))
    assert Oracle(task, 1).expect(task.inputs(1))["output"].exact.equal(task.inputs(1)[0].half().float() * 3)


def test_a_float64_task_is_held_to_float64():
    task = Task(spec("x.exp().sum(1)", dtype="float64"))
    assert verdict(task, lambda x: x.flip(1).exp().cumsum(1)[:, -1])
    assert not verdict(task, lambda x: x.float().exp().sum(1).double())


def test_the_default_epsilon_of_rmsnorm_is_that_of_the_tasks_dtype():
    task = Task(spec("F.rms_norm(x, (70,))", inputs="torch.randn(rows, cols) * 1e-3"))
    assert verdict(task, lambda x: x * (x.square().mean(1, keepdim=True) + 2**-23).rsqrt())
    assert not verdict(task, lambda x: x * x.square().mean(1, keepdim=True).rsqrt())


def test_infinities_and_nans_must_be_where_the_reference_has_them():
    task = Task(spec("x.log() / (x < 1)"))
    assert verdict(task, lambda x: x.log() / (x < 1))
    assert not verdict(task, lambda x: (x.log() / (x < 1)).nan_to_num(torch.nan))
    assert not verdict(task, lambda x: x.abs().log() / (x < 1))


def test_any_order_of_a_many_way_tie_passes_but_no_index_twice():
    task = Task(spec("x.relu().topk(60).indices", inputs="torch.randn(rows, cols) - 1"))
    assert verdict(task, lambda x: (x.relu() - torch.rand(x.shape) * 1e-20).topk(60).indices)
    assert not verdict(task, lambda x: x.relu().topk(59).indices[:, [*range(59), 58]])
    assert not verdict(task, lambda x: x.relu().topk(60).indices.flip(1))
    assert verdict(Task(spec("(x * 0).argmax()")), lambda x: torch.tensor(777))


def test_rounding_may_make_a_maximum_one_of_two():
    task = Task(spec("x == x.amax(1, True)", inputs="torch.tensor([[1, 1 + 2**-23, 0.5]] * 3)"))
    assert verdict(task, lambda x: x >= 1)
    assert not verdict(task, lambda x: x >= 0.5)


def test_an_index_twice_is_refused_though_each_alone_wins_a_tie():
    task = Task(spec("(x[0, :3] * 0).topk(2).indices"))
    assert verdict(task, lambda x: torch.tensor([2, 1]))
    assert not any(verdict(task, lambda x, i=i: torch.tensor([i, i])) for i in range(3))


def test_a_label_twice_passes_where_a_tie_can_lead_to_it():
    task = Task(spec("(x[0, :3] * 0).topk(2).indices.clamp(max=1)"))
    assert verdict(task, lambda x: torch.tensor([1, 1]))


def test_an_output_that_is_rounding_error_is_no_task():
    with pytest.raises(UsageError, match="rounding error"):
        Trials(Task(spec("F.layer_norm(x, (70,)).mean(1)")), 0, allow_constant_output=False, cache_bytes=0)


def test_timed_calls_see_new_values_everywhere_and_the_evaluator_knows_which():
    task = Task(spec("x", args="x, t", inputs="torch.randn(cols, rows).T, torch.randint(9, (rows,))"))
    feed, arena = SlidingFeed(Draws(task), 5, 64), create_host_arena(1 << 20)
    views = [list(map(arena.view, call)) for call in feed.arguments()]
    seen = []
    for _ in range(2):
        feed.refresh()
        feed.write(arena)
        for call, (x, labels) in enumerate(views):
            torch.testing.assert_close([x, labels], feed.inputs(call), rtol=0, atol=0)
            assert all((x != earlier).float().mean() > 0.99 for earlier in seen)
            seen.append(x.clone())


def test_the_interval_holds_the_true_median_19_times_in_20():
    rng = random.Random(0)
    intervals = [median_with_interval([rng.lognormvariate(0, 1) for _ in range(48)]) for _ in range(1000)]
    assert 950 <= sum(each.low <= 1 <= each.high for each in intervals) < 995


def test_other_programs_on_the_cores_are_noticed():
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as other:
        try:
            assert load.is_crowded(threads=len(os.sched_getaffinity(0)))
        finally:
            other.kill()


@pytest.mark.parametrize(("ran", "stolen", "share"), [(600, 400, "40%"), (950, 50, None), (5, 5, None)])
def test_a_host_that_takes_the_cores_away_during_a_timing_is_noticed(ran, stolen, share, tmp_path, monkeypatch):
    def write(ran, stolen):
        load.STAT.write_text(f"cpu{min(os.sched_getaffinity(0))} {ran} 0 70 9000 3 0 1 {stolen} 0 0\nctxt 12\n")

    monkeypatch.setattr(load, "STAT", tmp_path / "stat")
    write(1000, 5000)  # What was taken earlier does not count.
    watch = load.LoadMonitor()
    write(1000 + ran, 5000 + stolen)
    assert [f"away for {share} of" in each for each in watch.warnings(threads=2)] == [True] * bool(share)


def test_a_system_that_does_not_tell_its_load_gives_no_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "STAT", tmp_path / "missing")
    assert load.LoadMonitor().warnings(threads=2) == []
