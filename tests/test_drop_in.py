"""A drop-in behaves as its reference does, and says when it is the reference that runs."""

import itertools
import subprocess
import sys

import pytest
import torch
from helpers import kernel, spec
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.export.importing import import_bundle
from kernelqd.runtime.outputs import OutputLayout
from kernelqd.runtime.routes import tensors_of
from kernelqd.tasks.capture import capture
from kernelqd.tasks.task import Task
from test_export import X, bundle_of
from torch import nn

NUMBERS = itertools.count()
PAIR = "import collections\nPair = collections.namedtuple('Pair', 'a b')\nrows = 19\ncols = 70"


@pytest.fixture(autouse=True)
def no_grad():
    with torch.no_grad():
        yield


def exported(task, source, **more):
    """The drop-in, in strict mode, and its reference."""
    task = Task(task)
    package = import_bundle(bundle_of(task, f"drop_in_{next(NUMBERS)}", source, **more))
    fast = package.ModelNew(*task.init_inputs()).eval()
    fast.kernel_usage.strict = True
    return fast, super(package.ModelNew.__mro__[2], fast).forward


def memory_of(result):
    tensors = tensors_of(result)
    return [(x.stride(), [x.is_set_to(y) for y in tensors]) for x in tensors]


@pytest.mark.parametrize(
    ("reference", "body"),
    [
        ("(x * 2).T.contiguous()", "(x * 2).T"),
        ("x * 2", "x.contiguous() * 2"),
        ("(x * 2)[:, :5]", "x[:, :5] * 2"),
        ("x.sum(0).expand(3, -1)", "x.sum(0).repeat(3, 1)"),
        ("y = (x * 2).T\nreturn y, y", "y = x.T.contiguous() * 2\nreturn [y, y]"),
        ("(x * 2).chunk(2, 1)", "[part * 2 for part in x.chunk(2, 1)]"),
        ("Pair(x.T * 2, {'n': 3, 'x': x})", "x.T.contiguous() * 2, {'x': x, 'n': 3}"),
        ("x.max(1)", "tuple(x.max(1))"),
        ("[row * 2 for row in x[x[:, 0] > -1]]", "[row + row for row in x[x[:, 0] > -1]]"),
        ("x.nonzero()", "x.nonzero().contiguous()"),
    ],
)
def test_results_have_the_references_strides_and_containers(reference, body):
    fast, slow = exported(spec(reference, sizes=PAIR), kernel(body), any_size=True)
    for x in (X, X.T.contiguous().T, X[:4], X[:1], X[:7, :8], X.relu(), X - 1):
        got, right = fast(x), slow(x)
        torch.testing.assert_close(got, right)
        assert (type(got), memory_of(got)) == (type(right), memory_of(right))


@given(
    st.lists(st.integers(0, 3), max_size=4).flatmap(
        lambda s: st.tuples(st.just(s), *[st.permutations(range(len(s)))] * 2)
    )
)
def test_any_order_of_dimensions_is_restored(case):
    shape, first, second = case
    values = torch.randn(shape)
    right, got = (torch.empty_permuted(shape, order).copy_(values) for order in (first, second))
    restored = OutputLayout.of(right, []).restore(got)
    assert restored.stride() == right.stride()
    assert restored.equal(values)


def test_inside_torch_compile_the_strides_are_the_references_and_fallbacks_are_counted():
    fast, slow = exported(spec("x.T * 2"), kernel("x.T.contiguous() * 2"))
    compiled = torch.compile(fast, backend="aot_eager", fullgraph=True)
    assert (compiled(X).stride(), fast.kernel_usage.calls) == (slow(X).stride(), 1)
    with pytest.raises(RuntimeError, match="would run the PyTorch reference"):
        torch.compile(fast, backend="aot_eager")(X[:3])
    fast.kernel_usage.strict = False
    torch.compiler.reset()
    torch.testing.assert_close(compiled(X[:3]), slow(X[:3]))
    assert fast.kernel_usage.fallbacks.total() == 1


def test_calls_are_bound_to_the_signature(caplog):
    body = "(x * gain + kwargs.get('shift', 0)).masked_fill(x > 1 if mask is None else mask, 0)"
    task = spec(body, args="x, gain=2, mask=None, *, cache=None, **kwargs", inputs="torch.randn(rows, cols), 2")
    fast, slow = exported(task, kernel("(x * gain).masked_fill(x > 1, 0)", args="x, gain"))
    served = [
        ((X,), {}),
        ((), {"gain": 2, "x": X}),
        ((X, 2, None), {"cache": None}),
        ((X,), {"positions": X, "cache": False}),
    ]
    others = [((X,), {"shift": 1}), ((X,), {"shift": X}), ((X, 2, X > 0), {}), ((X,), {"cache": object()})]
    for args, kwargs in served:
        torch.testing.assert_close(fast(*args, **kwargs), slow(*args, **kwargs))
    with pytest.raises(sys.modules[type(fast).__module__].FallbackError, match="without the arguments shift"):
        fast(X, shift=1)
    fast.kernel_usage.strict = False
    for args, kwargs in others * 2:
        torch.testing.assert_close(fast(*args, **kwargs), slow(*args, **kwargs))
    assert (fast.kernel_usage.calls, sorted(fast.kernel_usage.fallbacks.values())) == (4, [2, 2, 4])
    assert len(caplog.records) == 3
    for args, kwargs in [((), {}), ((X,), {"x": X}), ((X, 2, None, None), {})]:
        with pytest.raises(TypeError):
            fast(*args, **kwargs)


def test_finding_a_layout_does_not_run_a_step_twice():
    init, body = "self.register_buffer('steps', torch.zeros(()))", "self.steps += 1\nreturn x.add_(1) * self.steps"
    fast, _ = exported(spec(body, init=init), kernel(body, init=init))
    x = X.T.clone(memory_format=torch.contiguous_format).T
    torch.testing.assert_close((fast(x), x, int(fast.steps)), (X + 1, X + 1, 1))


STATE = """
import types
self.scaling, self.offsets, self._off, self.tables = {"a": [2.0]}, [1.0], False, [torch.ones(cols)]
self.config, self.inner = types.SimpleNamespace(power=1), nn.LeakyReLU()
type(self).floor = -9
"""
READS = """
y = self.inner(x) ** self.config.power * self.scaling["a"][0] + self.offsets[-1] * self.tables[0]
return x + 0 if self._off else y.clamp(self.floor, getattr(self, "_top", None))
"""


@pytest.mark.parametrize(
    "change",
    [
        "m.scaling = {'a': [0.5]}",
        "m.scaling['a'][0] = 0.5",
        "m.offsets.append(7.0)",
        "m._off = True",
        "m._top = 0.5",
        "m.config.power = 2",
        "m.inner.negative_slope = 0.5",
        "m.inner = nn.Tanh()",
        "m.inner.forward = torch.tanh",
        "m.tables[0].data.mul_(2)",
        "m.tables[0] = torch.zeros(70)",
        "m.floor = 2",
        "type(m).floor = 2",
    ],
)
def test_a_changed_attribute_gives_the_references_new_result(change):
    fast, slow = exported(spec(READS, init=STATE), kernel(READS, init=STATE))
    fast.note, fast.inner._is_initialized, fast.offsets = "unread", True, [1.0]
    before, fast.kernel_usage.strict = fast(X), False
    exec(change, {"m": fast, "torch": torch, "nn": nn})
    assert not slow(X).equal(before)
    torch.testing.assert_close(fast(X), slow(X))
    assert "was changed" in str(fast.kernel_usage)


def test_what_the_reference_only_records_does_not_stop_the_kernel():
    init = "self.last, self.fc = None, nn.Linear(cols, 4, bias=False)"
    fast, slow = exported(spec("self.last = y = self.fc(x)\nreturn y", init=init), kernel("self.fc(x)", init=init))
    torch.testing.assert_close(slow(X), fast(X))
    fast.fc.bias, fast.kernel_usage.strict = nn.Parameter(torch.ones(4)), False
    torch.testing.assert_close(fast(X), slow(X))
    assert fast.kernel_usage.calls == 1


def test_a_random_tensor_of_the_module_is_the_one_that_was_searched_with():
    task = spec("x * TABLE", sizes="rows = 19\ncols = 70\nTABLE = torch.randn(70)")
    _, slow = exported(task, "ModelNew = None")
    assert slow(X).equal(Task(task).model()(X))


def test_a_plain_attribute_takes_the_dtype_only_if_the_reference_needs_that():
    init = "self.shift, self.fc = torch.linspace(-1, 1, cols), nn.Linear(cols, cols)"
    assert Task(spec("self.fc(x) + self.shift", init=init, dtype="bfloat16")).model().shift.dtype == torch.float32
    body = "self.fc(x + self.shift)"
    fast, slow = exported(spec(body, init=init, dtype="bfloat16"), kernel(body, init=init))
    torch.testing.assert_close(fast.bfloat16()(X.bfloat16()), slow(X.bfloat16()))


def test_any_size_frees_dimensions_of_size_one_and_the_export_names_them():
    examples = [[torch.randn(1, 1, 12), torch.randn(1, 1, 12)]]
    for any_size, free in ((True, "size0, size1, size2"), (False, "1, 1, size0")):
        bundle = bundle_of(Task(capture(torch.add, examples, "add", any_size)), "add", "ModelNew = 0", any_size=True)
        assert bundle.served == [f"float32[{dims}], float32[{dims}]" for dims in ("1, 1, 12", free)]


@pytest.mark.slow
def test_a_sequential_can_be_sliced_and_saved(tmp_path):
    layers = nn.Sequential(nn.Linear(70, 8), nn.SiLU(), nn.Linear(8, 3))
    task = capture(layers, [[X]], "layers")
    fast, _ = exported(task, task.as_kernel)
    torch.testing.assert_close((fast[:2](X), fast[-1].weight), (layers[:2](X), layers[-1].weight))
    torch.save((fast, X, fast(X)), tmp_path / "model.pt")
    load = (
        "import torch; m, x, y = torch.load('model.pt', weights_only=False); assert m.requires_grad_(False)(x).equal(y)"
    )
    subprocess.run([sys.executable, "-c", load], cwd=tmp_path, env={"KERNELQD_CACHE": str(tmp_path)}, check=True)
