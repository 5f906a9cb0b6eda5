"""Synthesised kernels against PyTorch, run in this process."""

import random
import shutil
import subprocess
from dataclasses import replace

import pytest
import torch
from graphs import LABELS, TASKS, assert_generic, assert_matches, loaded, random_task
from helpers import spec, task_text
from kernelqd.evaluators.backends.machine_code import Traits, read_traits
from kernelqd.mutators.synthesis.constructor import reference_as_kernel
from kernelqd.mutators.synthesis.cpp import print_module
from kernelqd.mutators.synthesis.cpp.schedule import CppSchedule
from kernelqd.mutators.synthesis.fuse import fuse
from kernelqd.mutators.synthesis.graph import NotLowered
from kernelqd.mutators.synthesis.kernel import Kernel
from kernelqd.mutators.synthesis.lower import read_graph
from kernelqd.runtime import compiler
from kernelqd.tasks import TaskSpec, builtin_tasks, read_task
from kernelqd.tasks.modules import run_module
from kernelqd.tasks.task import Task
from torch.utils._pytree import tree_map_only


def outline(graph, schedule=None):
    schedule = schedule or CppSchedule()
    steps = fuse(graph, schedule.staged, schedule.own_products)
    return " ".join(step.family if isinstance(step, Kernel) else "call" for step in steps)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("add_rmsnorm", "rows"),
        ("cross_entropy", "rows rows"),
        ("linear_silu", "product"),
        ("softmax", "rows"),
        ("swiglu", "pointwise"),
    ],
)
def test_builtin_tasks_are_fused(name, steps):
    assert name in builtin_tasks()
    task = Task(read_task(name))
    graph = read_graph(task)
    assert outline(graph) == steps
    assert_matches(print_module(task, graph, CppSchedule()), task.resized(dict.fromkeys(task.sizes, 37)))


@pytest.mark.parametrize("name", TASKS)
def test_kernel_is_right_at_other_sizes(name):
    task, steps = Task(TASKS[name][0]), TASKS[name][1]
    graph = read_graph(task)
    assert_generic(print_module(task, graph, CppSchedule()), task)
    assert outline(graph) == steps


def test_every_structural_choice_gives_another_right_kernel():
    task = Task(spec("F.layer_norm(self.fc(x).exp(), (45,)).log_softmax(-1)", init="self.fc = nn.Linear(cols, 45)"))
    graph = read_graph(task)
    sources = [print_module(task, graph, each) for each in [CppSchedule(), *CppSchedule().neighbours()]]
    for source in set(sources):
        assert_matches(source, task)
    assert len(set(sources)) >= len(sources) - 2  # A kernel this small beside a product always runs on one thread.


@pytest.mark.parametrize("tools", ["aarch64-linux-gnu-", "x86_64-linux-gnu-"])
def test_cells_are_read_alike_on_other_cpus(tools, tmp_path):
    if not shutil.which(f"{tools}g++"):
        pytest.skip(f"there is no {tools}g++")
    flags = [flag for flag in compiler.flags() if not flag.startswith("-m")] + ["-march=haswell"] * ("x86" in tools)
    rows, product = Task(spec("x.softmax(1)")), Task(spec("self.fc(x)", init="self.fc = nn.Linear(cols, 9)"))
    for task, schedule, name, traits in [
        (rows, CppSchedule(vector=False, threads="serial"), "fused_rows", Traits(0, 0)),
        (rows, CppSchedule(memory="plain", threads="cooperative"), "fused_rows", Traits(1, 3)),
        (rows, CppSchedule(threads="dynamic"), "fused_rows", Traits(2, 2)),
        (product, CppSchedule(), "fused_product", Traits(3, 1)),
    ]:
        module = run_module(print_module(task, read_graph(task), schedule), "kernel", {})
        macros = [f"-I{compiler.INCLUDE}", *(f"-D{macro}={value}" for macro, value in module.PARAMS.items())]
        build = [f"{tools}g++", *flags, *macros, "-shared", "-xc++", "-", "-o", tmp_path / "kernel.so"]
        subprocess.run(build, input=module.SOURCE, text=True, check=True)
        dump = [f"{tools}objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", tmp_path / "kernel.so"]
        assert read_traits(subprocess.check_output(dump, text=True))[name] == traits


def test_labels_can_be_ignored_but_not_out_of_range():
    task = Task(spec("F.cross_entropy(x, t)", **LABELS))
    source = print_module(task, read_graph(task), CppSchedule(threads="cooperative"))
    x, labels = task.inputs()
    labels[::3] = -100
    assert_matches(source, task, [x, labels])
    labels[1] = 70
    with pytest.raises(IndexError):
        loaded(source, task, task.model())(x, labels)


def test_infinities_and_nans_go_where_pytorch_puts_them():
    task = Task(spec("x.softmax(1), x.relu(), x.amax(1), x.logsumexp(1)"))
    (x,) = task.inputs()
    x[0, 3], x[1, 69], x[2], x[3, :50] = torch.nan, torch.inf, -torch.inf, -torch.inf
    assert_matches(print_module(task, read_graph(task), CppSchedule()), task, [x])


def test_what_is_built_in_is_declined_when_it_differs():
    source = task_text("x.softmax(self.dim) * math.log(x.shape[0]) * k", args="x, k=2", init="self.dim = dim")
    task = Task(TaskSpec("test", source.replace("(self, cols)", "(self, cols, dim=1)")))
    text = print_module(task, read_graph(task), CppSchedule())
    assert_matches(text, task.resized({"cols": 9}))
    kernel = run_module(text, "kernel", {}).ModelNew
    with pytest.raises(NotImplementedError):
        kernel(70, dim=0)
    x = torch.randn(19, 70)
    for inputs in ([x[1:]], [x, 3], [x.double()], [x[None]], [x.to("meta")]):
        with pytest.raises(NotImplementedError):
            kernel(70)(*inputs)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("x * 2 if x.sum() > 0 else x", "cannot trace"),
        ("x.mul_(2) + 1", "in place"),
        ("x.cumsum(0)", "none of the reference's operators"),
    ],
)
def test_what_cannot_be_lowered_says_why(body, cause):
    task = Task(spec(body))
    with pytest.raises(NotLowered, match=cause):
        print_module(task, read_graph(task), CppSchedule())
    x = torch.randn(4, 4)
    kernel = run_module(reference_as_kernel(task), "kernel", {}).ModelNew()
    assert torch.equal(kernel(x.clone()), task.run(task.model(), [x]))


def test_a_model_that_is_an_alias_is_subclassed():
    source = task_text("self.norm(x) * 2", init="self.norm = nn.LayerNorm(cols, eps=eps)")
    source = source.replace("class Model", "class Block").replace("(self, cols)", "(self, cols, eps=0.1)")
    task = Task(TaskSpec("test", source + "\nModel = Block\n"))
    assert_generic(print_module(task, read_graph(task), CppSchedule()), task)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    rng = random.Random(seed)
    task = Task(random_task(rng))
    schedule = replace(rng.choice(list(CppSchedule().neighbours())), keep=rng.random() < 0.7)
    source = print_module(task, read_graph(task), schedule)
    assert_generic(source, task)
    assert_matches(
        source,
        task,
        tree_map_only(torch.Tensor, lambda x: x.flip(-1).mT.contiguous().mT if x.ndim > 1 else x, task.inputs()),
    )
