"""Tasks for synthesis, and comparing a synthesised kernel with PyTorch."""

import torch
from helpers import spec
from kernelqd.runtime.weights import named_weights
from kernelqd.tasks.draws import randomise_weights
from kernelqd.tasks.modules import run_module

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
