"""Synthesised kernels against PyTorch, run in this process."""

import random
import shutil
import subprocess
from dataclasses import replace

import pytest
import torch
from helpers import spec, task_text
from kernelqd.evaluators.backends.machine_code import Traits, read_traits
from kernelqd.mutators.synthesis.constructor import reference_as_kernel
from kernelqd.mutators.synthesis.cpp import print_module
from kernelqd.mutators.synthesis.fuse import fuse
from kernelqd.mutators.synthesis.graph import NotLowered
from kernelqd.mutators.synthesis.kernel import Kernel
from kernelqd.mutators.synthesis.lower import read_graph
from kernelqd.mutators.synthesis.schedule import Schedule
from kernelqd.runtime import compiler
from kernelqd.runtime.weights import named_weights
from kernelqd.tasks import TaskSpec, builtin_tasks, read_task
from kernelqd.tasks.draws import randomise_weights
from kernelqd.tasks.modules import run_module
from kernelqd.tasks.task import Task
from torch.utils._pytree import tree_map_only

PAIR = {"args": "x, y", "inputs": "torch.randn(rows, cols), torch.randn(rows, cols)"}
CUBE = {"inputs": "torch.randn(batch, rows, cols)", "sizes": "batch = 3\nrows = 6\ncols = 38"}
LABELS = {"args": "x, t", "inputs": "torch.randn(rows, cols), torch.randint(0, cols, (rows,))"}


def loaded(source, task, reference):
    model = run_module(source, "kernel", {}).ModelNew(*task.init_inputs()).eval().to(task.dtype)
    with torch.no_grad():
        for name, weight in named_weights(reference).items():
            named_weights(model)[name].copy_(weight)
    getattr(model, "prepare", int)()
    return model


def assert_matches(source, task, inputs=None):
    reference, inputs = randomise_weights(task.model(), 1), inputs or task.inputs(1)
    with torch.no_grad():
        got = loaded(source, task, reference)(*inputs)
    tolerance = {torch.bfloat16: 5e-2, torch.float16: 6e-3}.get(task.dtype, 1e-4)
    torch.testing.assert_close(got, task.run(reference, inputs), rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_generic(source, task):
    assert_matches(source, task)
    assert_matches(source, task.resized({name: 2 * size + 4 for name, size in task.sizes.items()}))


def outline(graph, schedule=None):
    schedule = schedule or Schedule()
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
    assert_matches(print_module(task, graph, Schedule()), task.resized(dict.fromkeys(task.sizes, 37)))


TASKS = {
    "activations": (
        spec("F.gelu(x) + F.softplus(y) * F.elu(x) - F.mish(y) / (1 + F.hardswish(x).abs()) + F.leaky_relu(y)", **PAIR),
        "pointwise",
    ),
    "masks": (
        spec(
            "torch.where(m & (x > 0), x, -x).masked_fill(~m, -math.inf).softmax(1), x < 1",
            args="x, m",
            inputs="torch.randn(rows, cols), torch.arange(cols) % 3 > 0",
        ),
        "rows pointwise",
    ),
    "two outputs": (
        spec("h = x + y\nreturn {'sum': h, 'out': self.norm(h)}", init="self.norm = nn.LayerNorm(cols)", **PAIR),
        "rows",
    ),
    "columns": (spec("(x.softmax(1) * x.std(1, keepdim=True)).tanh()", **CUBE), "columns"),
    "reduced away": (spec("x.logsumexp(0) + x.max(0).values", **CUBE), "columns"),
    "apart": (spec("x - x.mean((0, 2), keepdim=True)", **CUBE), "rows columns pointwise"),
    "loss": (spec("F.mse_loss(x, y) + F.smooth_l1_loss(x, y)", sizes="rows = 100\ncols = 131", **PAIR), "rows"),
    "halves": (spec("a, b = x.chunk(2, -1)\nreturn F.silu(a) * b", **CUBE), "call call call pointwise"),
    "scale from a size": (spec("(x / math.sqrt(x.shape[-1])).softmax(-1) * self.k", init="self.k = cols / 7"), "rows"),
    "after a convolution": (
        spec(
            "self.norm(self.conv(x)).relu()",
            init="self.conv, self.norm = nn.Conv1d(cols, 5, 3), nn.BatchNorm1d(5)",
            inputs="torch.randn(2, cols, rows)",
        ),
        "call pointwise",
    ),
    "gated layer": (
        spec(
            "self.down(F.silu(self.gate(x)) * (x @ self.up)) + x",
            init="self.gate, self.down = nn.Linear(cols, 2 * cols), nn.Linear(2 * cols, cols, bias=False)\n"
            "self.up = nn.Parameter(torch.randn(cols, 2 * cols) / cols)",
            **CUBE,
        ),
        "product product product",
    ),
    "kept for PyTorch": (
        spec("(x.exp().cumsum(1) * 2).sin().view(-1, 2).amax(1)"),
        "pointwise call pointwise call call rows",
    ),
    "bfloat16": (spec("F.rms_norm(x.float(), x.shape[1:]).to(x.dtype) * y", dtype="bfloat16", **PAIR), "rows"),
    "float16": (spec("self.fc(x).sigmoid()", init="self.fc = nn.Linear(cols, 9)", dtype="float16"), "product"),
}


@pytest.mark.parametrize("name", TASKS)
def test_kernel_is_right_at_other_sizes(name):
    task, steps = Task(TASKS[name][0]), TASKS[name][1]
    graph = read_graph(task)
    assert_generic(print_module(task, graph, Schedule()), task)
    assert outline(graph) == steps


def test_every_structural_choice_gives_another_right_kernel():
    task = Task(spec("F.layer_norm(self.fc(x).exp(), (45,)).log_softmax(-1)", init="self.fc = nn.Linear(cols, 45)"))
    graph = read_graph(task)
    sources = [print_module(task, graph, each) for each in [Schedule(), *Schedule().neighbours()]]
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
        (rows, Schedule(vector=False, threads="serial"), "fused_rows", Traits(0, 0)),
        (rows, Schedule(memory="plain", threads="cooperative"), "fused_rows", Traits(1, 3)),
        (rows, Schedule(threads="dynamic"), "fused_rows", Traits(2, 2)),
        (product, Schedule(), "fused_product", Traits(3, 1)),
    ]:
        module = run_module(print_module(task, read_graph(task), schedule, {"TILE_VECTORS": 2}), "kernel", {})
        macros = [f"-I{compiler.INCLUDE}", *(f"-D{macro}={value}" for macro, value in module.PARAMS.items())]
        build = [f"{tools}g++", *flags, *macros, "-shared", "-xc++", "-", "-o", tmp_path / "kernel.so"]
        subprocess.run(build, input=module.SOURCE, text=True, check=True)
        dump = [f"{tools}objdump", "--disassemble", "--section=.text", "--no-show-raw-insn", tmp_path / "kernel.so"]
        assert read_traits(subprocess.check_output(dump, text=True))[name] == traits


def test_labels_can_be_ignored_but_not_out_of_range():
    task = Task(spec("F.cross_entropy(x, t)", **LABELS))
    source = print_module(task, read_graph(task), Schedule(threads="cooperative"))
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
    assert_matches(print_module(task, read_graph(task), Schedule()), task, [x])


def test_what_is_built_in_is_declined_when_it_differs():
    source = task_text("x.softmax(self.dim) * math.log(x.shape[0]) * k", args="x, k=2", init="self.dim = dim")
    task = Task(TaskSpec("test", source.replace("(self, cols)", "(self, cols, dim=1)")))
    text = print_module(task, read_graph(task), Schedule())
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
        print_module(task, read_graph(task), Schedule())
    x = torch.randn(4, 4)
    kernel = run_module(reference_as_kernel(task), "kernel", {}).ModelNew()
    assert torch.equal(kernel(x.clone()), task.run(task.model(), [x]))


def test_a_model_that_is_an_alias_is_subclassed():
    source = task_text("self.norm(x) * 2", init="self.norm = nn.LayerNorm(cols, eps=eps)")
    source = source.replace("class Model", "class Block").replace("(self, cols)", "(self, cols, eps=0.1)")
    task = Task(TaskSpec("test", source + "\nModel = Block\n"))
    assert_generic(print_module(task, read_graph(task), Schedule()), task)


def random_task(rng):
    """Any value can be used by any later step, so that graphs fork, join and broadcast."""
    names, lines = ["x", "y", "self.w"], []
    for i in range(rng.randint(3, 9)):
        a, b = rng.choice(names[-2:] if i else names[:2]), rng.choice(names)
        dims = rng.choice([-1, -1, 0, 1, (1, 2), (0, 2), (0, 1, 2)])
        wide = f"({a} + x)"
        step = rng.choice(
            [
                f"{a}.{rng.choice(['tanh', 'sigmoid', 'relu', 'abs', 'neg', 'erf', 'sin'])}()",
                f"{a} {rng.choice('+-*')} {b}",
                f"{a} / (1 + {b} ** 2)",
                f"torch.maximum({a}, {b} * 0.5)",
                f"{wide}.{rng.choice(['sum', 'mean', 'amax', 'amin', 'var'])}({dims}, keepdim=True)",
                f"{wide}.{rng.choice(['softmax', 'log_softmax'])}({rng.randrange(3)})",
                f"{wide}.mean({(dim := rng.randrange(3))}).unsqueeze({dim}).expand_as(x)",
                f"self.fc({wide})",
            ]
        )
        lines.append(f"v{i} = {step}")
        names.append(f"v{i}")
    other = rng.choice(["batch, rows, cols", "rows, 1", "batch, 1, cols", "cols"])
    return spec(
        "\n".join([*lines, f"return {names[-1]} + x, {rng.choice(names[3:])}"]),
        args="x, y",
        inputs=f"torch.randn(batch, rows, cols), torch.randn({other})",
        init="self.w, self.fc = nn.Parameter(torch.randn(cols)), nn.Linear(cols, cols)",
        sizes=f"batch = {rng.randint(2, 4)}\nrows = {rng.randint(2, 20)}\ncols = {rng.randint(2, 90)}",
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs(seed):
    rng = random.Random(seed)
    task = Task(random_task(rng))
    schedule = replace(rng.choice(list(Schedule().neighbours())), keep=rng.random() < 0.7)
    source = print_module(task, read_graph(task), schedule)
    assert_generic(source, task)
    assert_matches(
        source,
        task,
        tree_map_only(torch.Tensor, lambda x: x.flip(-1).mT.contiguous().mT if x.ndim > 1 else x, task.inputs()),
    )
