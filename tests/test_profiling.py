"""Checks without timing, timing against a parent, and profiles."""

import contextlib
import json
import math
import re
from dataclasses import asdict, replace
from types import SimpleNamespace

import pytest
from helpers import kernel, spec, task_text
from kernelqd.conf import Config, EvalConfig
from kernelqd.evaluators import Evaluation, Job, Ratio
from kernelqd.evaluators.backends import load_backend
from kernelqd.evaluators.cluster import open_cluster
from kernelqd.evaluators.host import breakdown
from kernelqd.evaluators.host.loops import SourceMap, find_loops
from kernelqd.evaluators.protocol.errors import Refusal
from kernelqd.evaluators.protocol.jobs import Launch
from kernelqd.evaluators.protocol.profiles import CallProfile, Instruction, OperatorTime, Sample, SourceLine
from kernelqd.evaluators.protocol.target import Target
from kernelqd.evaluators.timing import rounds
from kernelqd.tasks.task import Task
from simulation import SimulatedGpus
from stand_in import measured
from test_simulated_gpu import python

SIZES = "rows = 64\ncols = 512"
DOUBLE = spec("x * 2", sizes=SIZES)
CHAIN = "for (int k = 0; k < {turns}; k++) {name} = {name} * 0.5f + x[k & 7];"


def native(body, top="", result="y"):
    """A kernel that doubles its input, after it has run `body`."""
    source = f"""
from kernelqd.runtime import cpp
kernels = cpp(r'''
#include "simd.h"
volatile float sink;
{top}
extern "C" void twice(const float* x, float* y, long n) {{
    {body}
    for (long i = 0; i < n; i++) y[i] = 2 * x[i];
}}
''')
"""
    return kernel(
        f"x = x.contiguous()\ny = torch.empty_like(x)\nkernels.twice(x, y, x.numel())\nreturn {result}", top=source
    )


def line_of(source, text):
    (number,) = (number for number, line in enumerate(source.splitlines(), 1) if text in line)
    return number


def opened(task, backend="cpp", baselines=("eager",)):
    config = Config(backend=backend, eval=EvalConfig(list(baselines)))
    return contextlib.closing(open_cluster(task, config, lambda note: None))


@pytest.fixture(scope="module")
def cluster():
    with opened(DOUBLE) as cluster:
        yield cluster


def test_a_check_runs_the_trials_and_times_nothing(cluster):
    right, wrong = (
        cluster.submit(Job(text, "check", parent="raise")).result() for text in (native(""), kernel("x * 3"))
    )
    assert (right.status, right.timings, right.speedup, right.over_parent) == ("ok", (), None, None)
    assert (right.profile.launches, right.cell[1]) == (("twice",), 3)
    assert right.coverage.calls > 24
    assert wrong.status == "wrong"


def test_a_kernel_is_timed_against_its_parent_which_is_no_baseline(cluster):
    slow = kernel("time.sleep(0.02)\nreturn x * 2", top="import time")
    evaluation = cluster.submit(Job(kernel("x + x"), "search", parent=slow)).result()
    assert 2 < evaluation.over_parent.median <= evaluation.over_parent.high
    assert (set(evaluation.timings[0].seconds), set(evaluation.timings[0].speedup)) == ({"kernel", "eager"}, {"eager"})


@pytest.mark.parametrize(
    "parent",
    [
        "not Python",
        kernel("raise ValueError\nreturn x"),
        kernel("next(calls) > 3 and os.abort()\nreturn x * 2", top="import itertools, os\ncalls = itertools.count()"),
    ],
    ids=["in its build", "at once", "later"],
)
def test_a_parent_that_fails_is_not_the_childs_fault(cluster, parent):
    evaluation = cluster.submit(Job(kernel("x + x"), "search", parent=parent)).result()
    assert (evaluation.status, evaluation.over_parent, len(evaluation.timings)) == ("ok", None, 1)


@pytest.mark.parametrize(
    ("ratios", "count"), [([2.0, 2.5], 3), ([0.5, 0.7], 3), ([1.0, 1.01], 9), ([1.1, 1.2], 9), ([0.9, 1.1], 51)]
)
def test_rounds_against_a_parent_go_on_only_while_the_answer_is_in_doubt(ratios, count, monkeypatch):
    class Timer:
        rounds = 0

        def run_unchecked(self, rounds, new_inputs):
            self.rounds += rounds
            return {"kernel": [1.0], "parent": [ratios[self.rounds % 2]]}

        def use_equal_counts(self):
            assert 0.8 < ratios[0] < 1.25

    monkeypatch.setattr(rounds, "PARENT_SECONDS", math.inf)
    ratio = rounds.time_over_parent([timer := Timer()])
    assert (timer.rounds, [ratio.low, ratio.high]) == (count, pytest.approx(ratios))


def test_stored_results_are_read_with_and_without_a_parents_ratio():
    evaluation = replace(measured(2.0), over_parent=Ratio(1.1, 1.0, 1.2))
    stored = json.loads(json.dumps(asdict(evaluation)))
    assert Evaluation.from_dict(stored) == evaluation
    assert Evaluation.from_dict(stored | {"over_parent": None}) == measured(2.0)
    del stored["over_parent"]
    assert Evaluation.from_dict(stored) == measured(2.0)


def test_loops_are_named_by_the_files_lines_and_the_longest_is_disassembled(cluster):
    short, long = CHAIN.format(turns=20_000, name="a"), CHAIN.format(turns=400_000, name="b")
    source = native(f"float a = 0, b = 0;\n{short}\nsink = a;\n{long}\nsink = b;")
    found = cluster.profile(source).result()
    assert (found.status, found.workload) == ("ok", "rows=64, cols=512")
    assert found.hot == found.regions[0].name == f"loop at line {line_of(source, long)} of twice: {long}"
    assert re.match(r"\d+ instructions, .*0 spills, 0 reloads; on one thread", found.regions[0].note)
    assert any(region.name.startswith(f"loop at line {line_of(source, short)} ") for region in found.regions)
    assert sum(region.share for region in found.regions) == pytest.approx(1)
    assert [region.seconds for region in found.regions] == sorted((r.seconds for r in found.regions), reverse=True)
    assert re.search(rf"% +{line_of(source, long)} +[0-9a-f]+  \w+", found.machine_code)


def test_a_headers_code_and_a_librarys_are_named_by_the_line_that_uses_them(cluster):
    inlined = "simd::each<1>(n, [&](auto j) { simd::store(y, j, simd::exp(simd::load(x, j))); });"
    called = "for (long i = 0; i < n; i += 4) sink = __builtin_tanf(x[i]);"
    source = native(f"{inlined}\n{called}")
    names = "\n".join(region.name for region in cluster.profile(source).result().regions)
    assert re.search(rf"loop at line {line_of(source, inlined)} of twice \(in simd\w*\.h: each:\d+.*\)", names)
    assert f"calls of tanf at line {line_of(source, called)} of twice" in names


def test_spills_are_counted_and_marked_in_a_listing_of_bounded_length(cluster):
    body = """simd::vec sums[80] = {};
    for (long i = 0; i < 4000; i++) {
        simd::vec v = simd::splat(x[i & 255]);
        _Pragma("GCC unroll 80") for (int j = 0; j < 80; j++) sums[j] = sums[j] * v + float(j);
    }
    _Pragma("GCC unroll 80") for (int j = 0; j < 80; j++) sink = sums[j][0] + sums[j][1];"""
    found = cluster.profile(native(body)).result()
    assert re.search(r"[1-9]\d+ spills, [1-9]\d+ reloads", found.regions[0].note)
    assert "# SPILL" in found.machine_code and "# RELOAD" in found.machine_code
    assert 100 < len(found.machine_code.splitlines()) <= 120


@pytest.mark.parametrize("busy_thread", [0, 1])
def test_threads_that_wait_for_another_are_a_region(cluster, busy_thread):
    work = CHAIN.format(turns=400_000, name="a")
    body = f"#pragma omp parallel\nif (omp_get_thread_num() == {busy_thread}) {{\nfloat a = 0;\n{work}\nsink = a;\n}}"
    found = cluster.profile(native(body)).result()
    assert {region.name.partition(" ")[0] for region in found.regions[:2]} == {"loop", "OpenMP:"}
    assert work in found.hot


def test_pytorchs_operators_and_python_are_regions(cluster):
    found = cluster.profile(native("", result="y.repeat(8, 1).sort(1)[0]")).result()
    assert found.regions[0].name == "aten.sort([512, 512])"
    found = cluster.profile(kernel("time.sleep(0.01)\nreturn x * 2", top="import time")).result()
    assert (found.regions[0].name, found.hot, found.machine_code) == (breakdown.OVERHEAD, "", "")


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (native("nonesuch;"), "compile_error"),
        (native("*(volatile int*)0 = 1;"), "runtime_error"),
        (kernel("raise NotImplementedError\nreturn x"), "rejected"),
    ],
    ids=["build", "crash", "declines"],
)
def test_a_kernels_fault_is_its_profiles_status(cluster, source, status):
    found = cluster.profile(source).result()
    assert (found.status, found.regions, bool(found.reason)) == (status, (), True)


def test_a_profile_has_the_tasks_public_inputs(cluster):
    found = cluster.profile(kernel("raise ValueError(x[0, 0].item())\nreturn x")).result()
    assert str(Task(DOUBLE).inputs()[0][0, 0].item()) in found.reason


def test_a_workers_report_is_checked_and_cut():
    many = [OperatorTime(f"{number}\ud800" * 500, 0.01, 1) for number in range(100)]
    regions = breakdown.of_kernel(CallProfile(1.0, many), "", {}, None).regions
    assert len(regions) == breakdown.MOST_REGIONS
    assert max(len(region.name.encode()) for region in regions) == breakdown.MOST_NAME
    stray = Sample(7, (1,), "own", True, 0.5)
    for profile in (CallProfile(math.nan, []), CallProfile(0.0, []), CallProfile(1.0, [], samples=[stray])):
        with pytest.raises(Refusal, match="tampered"):
            breakdown.of_kernel(profile, "", {}, None)


def test_a_back_end_without_the_optional_methods_has_the_time_of_each_launch():
    backend = SimpleNamespace(kind="gpu", describe=load_backend(Target()).describe)
    profile = CallProfile(1.0, [], launches=[Launch(None, "f", 0.4, jit_file="f.bin")] * 2)
    found = breakdown.of_kernel(profile, "", {"f.bin": b"code"}, SimpleNamespace(backend=backend))
    assert (found.status, found.machine_code) == ("ok", "")
    assert (found.regions[0].name, found.regions[0].share, found.regions[0].note) == ("f", 0.8, "2 launches")


def test_a_rare_path_behind_a_loop_belongs_to_it_and_makes_no_loop_of_its_own():
    successors = {0: (1,), 1: (2,), 2: (3, 7), 3: (2, 4), 4: (1, 5), 5: (6,), 6: (), 7: (3,)}
    loops = find_loops([Instruction(address, "", after, (), ()) for address, after in successors.items()])
    assert {loop.depth: [insn.address for insn in loop.instructions] for loop in loops} == {
        0: [0, 5, 6],
        1: [1, 4],
        2: [2, 3, 7],
    }


def test_padding_before_an_inner_loop_is_no_entry_to_the_outer_one():
    successors = {0: (1,), 1: (4,), 2: (3,), 3: (4,), 4: (3, 5), 5: (1, 6), 6: ()}
    loops = find_loops([Instruction(address, "", after, (), ()) for address, after in successors.items()])
    assert [[insn.address for insn in loop.instructions] for loop in loops] == [[0, 2, 6], [1, 5], [3, 4]]


def test_lines_are_found_in_a_source_that_python_put_together():
    file = 'import x\nSOURCE = HEAD + f"""\nvoid f() {{\n  for (i < {N})\n    g();\n"""\n'
    lines = SourceMap(file, "one\ntwo\nthree\nvoid f() {\n  for (i < 8)\n    g();\n")
    assert lines.place([SourceLine("", 6, "f")]) == "line 5 of f: g();"
    assert lines.place([SourceLine("simd.h", 9), SourceLine("", 2)]) == "line 2 (generated) (in simd.h:9)"


def test_eager_is_profiled_by_operator(cluster):
    (name, found), *others = cluster.profile_baselines().result().items()
    assert (name, found.status, others) == ("eager", "ok", [])
    assert "aten.mul([64, 512])" in [region.name for region in found.regions]


@pytest.mark.slow
def test_torch_compile_is_profiled_by_generated_kernel_and_is_still_timed():
    with opened(spec("(x @ x.T).tanh().sum(1)", sizes=SIZES), baselines=("eager", "compile")) as cluster:
        found = cluster.profile_baselines().result()
        evaluation = cluster.submit(Job(kernel("(x @ x.T).tanh().sum(1)"), "search")).result()
    names = " ".join(region.name for region in found["compile"].regions)
    assert "cpp_fused_sum_tanh_0" in names and "aten.mm([64, 512], [512, 64]" in names
    assert evaluation.speedup["compile"]


GPU_KERNELS = {
    "triton": kernel(
        "y = x.new_empty(x.shape)\ntwice[(x.shape[0],)](x.contiguous(), y, x.shape[1], num_warps=1)\nreturn y.clone()",
        top="""
        import triton
        import triton.language as tl

        @triton.jit
        def twice(x, y, cols):
            for start in range(0, cols, 128):
                j = start + tl.arange(0, 128)
                at = tl.program_id(0) * cols + j
                tl.store(y + at, 2 * tl.load(x + at, j < cols), j < cols)
        """,
    ),
    "cuda": kernel(
        "y = x.new_empty(x.shape)\nkernels.twice[2, 32](x.contiguous(), y, x.numel())\nreturn y.clone()",
        top="""
        from kernelqd.runtime import cuda
        kernels = cuda(r'''
        extern "C" __global__ void twice(const float* x, float* y, long n) {
            float local[64] = {};
            #pragma unroll 1
            for (long i = blockIdx.x * 32 + threadIdx.x; i < n; i += 64) {
                local[i / 64 & 63] = x[i];
                y[i] = x[i] + local[(i + (n >> 40)) / 64 & 63];
            }
        }
        ''')
        """,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("backend", GPU_KERNELS)
def test_with_no_device_a_profile_has_the_facts_and_the_machine_code(backend):
    source = GPU_KERNELS[backend]
    with opened(DOUBLE, backend, ("eager", "compile")) as cluster:
        found, baselines = cluster.profile(source).result(), cluster.profile_baselines().result()
        checked = cluster.submit(Job(source, "check")).result()
    assert (found.status, checked.status) == ("unmeasured", "unmeasured")
    assert [(r.name, r.seconds, r.share) for r in found.regions] == [("twice", None, None), ("aten.clone", None, None)]
    assert re.match(r"\d+ registers, \d+ bytes spilled, \d+ bytes of shared memory", found.regions[0].note)
    assert found.hot.startswith(f"twice: loop at line {line_of(source, '    for ')}: for "), found.reason
    assert "LDG" in found.machine_code
    assert ("# SPILL" in found.machine_code) == (backend == "cuda")
    assert [region.name for region in baselines["eager"].regions] == ["aten.mul([64, 512])"]
    assert baselines["compile"].status == "unmeasured"


@pytest.mark.slow
@pytest.mark.parametrize("backend", GPU_KERNELS)
def test_a_profile_and_a_parent_on_a_simulated_gpu(backend, tmp_path):
    code = f"""
        import dataclasses, json
        from kernelqd.conf import Config, EvalConfig
        from kernelqd.evaluators import Job
        from kernelqd.evaluators.cluster import open_cluster
        from kernelqd.tasks import TaskSpec

        task, source = TaskSpec("test", {task_text("x * 2", sizes="rows = 4; cols = 256")!r}), {GPU_KERNELS[backend]!r}
        cluster = open_cluster(task, Config(backend={backend!r}, eval=EvalConfig(["eager"], nsight=False)), str)
        job = Job({kernel("x + x")!r}, "search", parent=source)
        futures = cluster.profile(source), cluster.profile_baselines(), cluster.submit(job)
        print(json.dumps([future.result() for future in futures], default=dataclasses.asdict))
        cluster.close()
    """
    with SimulatedGpus(tmp_path) as gpus:
        found, baselines, evaluation = json.loads(python(gpus, code))
    (launch,) = (region for region in found["regions"] if region["name"] == "twice")
    assert (found["status"], launch["seconds"] > 0, "registers" in launch["note"]) == ("ok", True, True)
    assert "LDG" in found["machine_code"]
    assert "aten.mul([4, 256])" in [region["name"] for region in baselines["eager"]["regions"]]
    assert evaluation["over_parent"]["median"] > 0
