import pytest
import torch
from helpers import spec, task_text
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.conf import UsageError
from kernelqd.tasks import TaskSpec, builtin_tasks, read_task
from kernelqd.tasks.draws import Draws, randomise_weights
from kernelqd.tasks.screen import screen
from kernelqd.tasks.shapes import shape_knobs, unseen_shapes
from kernelqd.tasks.source import with_sizes
from kernelqd.tasks.task import Task

ASSIGNMENTS = [
    "a = 1\nb = 2",
    "a, b = 1, 2",
    "a = b = 2  # both",
    "a: int = (\n    1\n)\nb = 2; note = 'é'",
    "note = 'ü\u2028'; a = 1 << 0; b = a + 1",
    "(a, b), c = (1, 2), 3",
]


@given(st.sampled_from(ASSIGNMENTS), st.dictionaries(st.sampled_from("ab"), st.integers(), min_size=1))
def test_sizes_are_overridden_and_derived_values_follow(text, sizes):
    source = f"{text}\nproduct = a * b\n"
    changed, names = with_sizes(source, sizes), {}
    exec(changed, names)
    assert {name: names[name] for name in sizes} == sizes
    assert names["product"] == names["a"] * names["b"]
    assert changed.count("\n") == source.count("\n")


def test_builtin_tasks_pass_the_screen(cli):
    assert [each["name"] for each in cli("tasks", "--json").json] == list(builtin_tasks())
    for name in builtin_tasks():
        screen(Task(read_task(name)).workloads()[-1])


def test_dtype_applies_to_floating_inputs_and_weights():
    assert [each.dtype for each in Task(read_task("cross_entropy", dtype="float16")).inputs()] == [
        torch.half,
        torch.long,
    ]
    assert Task(read_task("linear_silu", dtype="bfloat16")).model().linear.weight.dtype == torch.bfloat16


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", "\r").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(save, tmp_path):
    text = "# Größe\n" + task_text("x.relu()")
    (path := tmp_path / "my tâche [1].py").write_bytes(save(text))
    assert read_task(str(path)).source == text


@pytest.mark.parametrize(
    ("text", "sizes", "cause"),
    [
        ("def broken(:", {}, "line 1"),
        ("x = 1\0", {}, "not a text file"),
        ("#" * (2**20 + 1), {}, "1 MiB"),
        (task_text("x"), {"row": 3}, "Did you mean rows"),
        (task_text("x"), {"rows": 1.5}, "must be an integer"),
        (task_text("x"), {"rows": -1}, r"get_inputs\(\) raises"),
        ("import no_such_module", {}, "line 1: import no_such_module"),
        ("raise SystemExit", {}, "SystemExit"),
        (task_text("'text'"), {}, "cannot be compared"),
        (task_text("x") + "DOMAINS = {'y': (0, 1)}", {}, "which forward lacks"),
        (task_text("x") + "TOLERANCE = 'loose'", {}, "must be a float"),
    ],
    ids=range(11),
)
def test_a_bad_task_names_its_cause(text, sizes, cause, write):
    with pytest.raises(UsageError, match=cause):
        screen(Task(read_task(str(write("task.py", text)), sizes)))


def test_a_constant_output_can_be_allowed():
    task = Task(spec("x * 0"))
    with pytest.raises(UsageError, match="allow_constant_output"):
        screen(task)
    screen(task, allow_constant_output=True)


def test_the_files_beside_a_task_travel_with_it(write):
    files = [write("deep.py", "FACTOR = 3"), write("layers.py", "import deep\ndef scale(x): return x * deep.FACTOR")]
    files.append(write("task.py", "from layers import scale\n" + task_text("scale(x)")))
    task = read_task(str(files[-1]))
    for file in files:
        file.unlink()
    assert Task(task).model()(2) == 6


def test_unseen_shapes_vary_what_shapes_an_input_and_what_the_reference_accepts():
    sizes = "dim = 1\nrows = 8\nshape = (6, 10)\ngroups = 4\ncols = 16\nwide = 2 * cols"
    text = task_text("x.view(len(x), groups, -1).softmax(dim)", inputs="torch.randn(rows, wide, *shape)", sizes=sizes)
    task = Task(TaskSpec("test", text.replace("x.view(len(x), groups, -1)", "F.group_norm(x, groups)")))
    assert shape_knobs(task) == [("rows", None), ("shape", 0), ("shape", 1), ("cols", None)]
    shapes = [variant.inputs()[0].shape for variant in unseen_shapes(task, task)]
    assert len(shapes) == 5
    assert all(shape[1] % 4 == 0 for shape in shapes)
    assert min(shape[0] for shape in shapes) == 1
    assert max(shape[1] for shape in shapes) > 32


def test_only_arbitrary_real_inputs_are_varied_and_within_their_domains():
    inputs = "*torch.rand(3, 9), torch.ones(3, 3).tril(), torch.arange(9), torch.linspace(0.1, 1, 9)"
    text = task_text("x", args="x, p, table, mask, labels, grid", inputs=inputs)
    draws = Draws(Task(TaskSpec("test", text + "DOMAINS = {'p': (0, 1), 'table': 'fixed'}")))
    assert draws.free == [0, 1, 5]
    x, p, *_, grid = draws.varied(draws.draw(1), torch.neg, draws.free)
    assert x.max() <= 0 <= p.min()
    assert not torch.equal(-grid, draws.draw(2)[5])


def test_random_weights_keep_variances_positive_and_masks_whole():
    model = torch.nn.BatchNorm1d(50)
    model.register_buffer("mask", torch.ones(4, 4).tril())
    randomise_weights(model, 0)
    assert min(each.std() for each in (model.weight, model.bias, model.running_mean, model.running_var)) > 0.1
    assert model.running_var.min() > 0
    assert torch.equal(model.mask, torch.ones(4, 4).tril())
