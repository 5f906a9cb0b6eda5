"""An exported ModelNew in its reference's place."""

import copy
import importlib
import pickle
import sys

import pytest
import torch
from helpers import spec
from kernelqd.evaluators import Evaluation
from kernelqd.evaluators.results import Coverage
from kernelqd.export import write_package
from kernelqd.export.imports import relocated
from kernelqd.mutators.synthesis.cpp import print_module
from kernelqd.mutators.synthesis.cpp.schedule import CppSchedule
from kernelqd.mutators.synthesis.lower import Reading
from kernelqd.tasks.task import Task

X = torch.randn(5, 24, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    task = Task(spec("self.drop(F.silu(self.fc(x)))", init="self.fc, self.drop = nn.Linear(cols, 40), nn.Dropout()"))
    folder, source = tmp_path_factory.mktemp("export"), print_module(Reading(task), CppSchedule())
    write_package(folder, "fast_fc", task.spec, source, Evaluation("ok", coverage=Coverage(1, 1, (), 0)), "a test")
    sys.path.append(str(folder))
    yield importlib.import_module("fast_fc")
    sys.path.remove(str(folder))


@pytest.fixture
def fast(package):
    model = package.ModelNew(24).eval()
    assert_right(model)
    return model


def assert_right(model, x=X, by_kernel=True):
    with torch.no_grad():
        with torch.profiler.profile() as seen:
            got = model(x)
        torch.testing.assert_close(got, torch.nn.functional.silu(model.fc(x)))
    assert by_kernel != any(event.name == "aten::silu" for event in seen.events())


def test_it_takes_and_gives_the_references_state(package, fast):
    reference = package.reference.Model(24)
    for assign in (False, True):
        torch.nn.init.normal_(reference.fc.weight, std=0.1)
        torch.nn.Sequential(fast).load_state_dict(torch.nn.Sequential(reference).state_dict(), assign=assign)
        assert_right(fast)
    torch.testing.assert_close(fast.state_dict(), reference.state_dict())


def test_changed_weights_are_packed_again(fast):
    with torch.no_grad():
        fast.fc.weight.mul_(2)
    assert_right(fast)
    fast.fc.weight = torch.nn.Parameter(torch.randn(40, 24) / 5)
    assert_right(fast)
    fast.fc = torch.nn.Linear(24, 40)
    assert_right(fast)
    fast.fc.weight.data.mul_(2)
    fast.prepare()
    assert_right(fast)


def test_training_goes_through_the_reference(fast):
    optimiser = torch.optim.AdamW(fast.parameters(), lr=0.1, fused=True)
    fast(X).sum().backward()
    optimiser.step()
    assert_right(fast)
    with torch.no_grad():
        assert (fast.train()(X) == 0).any()  # Dropout.


def test_what_the_kernel_declines_falls_back(fast):
    assert_right(fast, X[None], by_kernel=False)
    assert_right(fast.double(), X.double(), by_kernel=False)
    assert_right(fast.float())
    with torch.no_grad():
        assert fast.to("meta")(X.to("meta")).shape == (5, 40)


def test_copies_are_independent(fast):
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        torch.nn.init.normal_(other.fc.weight, std=0.1)
        assert_right(other)
        assert_right(fast)


def test_it_works_in_inference_mode_and_under_compile(package, fast):
    with torch.inference_mode():
        assert_right(package.ModelNew(24).eval())
    with torch.no_grad():
        torch.testing.assert_close(torch.compile(fast, backend="eager", fullgraph=True)(X), fast(X))


def test_imports_are_made_relative():
    source = "import os, util as u\ndef f():\n    from kernelqd.runtime import (\n        cpp)  # kept\n"
    expected = "import os; from . import _helper_util as u\ndef f():\n    from ._runtime import cpp  # kept\n"
    assert relocated(source, ["util"]) == expected
