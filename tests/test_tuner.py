import itertools

import numpy as np
from helpers import spec
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.archive import Proposal, Store
from kernelqd.conf import Config, EvalConfig
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.mutators.params import read_params, with_params
from kernelqd.mutators.tuner import Tuner

KERNEL = """note = "é PARAMS = {}"; PARAMS = {
    "A": 1,  # the first
    "B": 8,
}
CHOICES = {"A": [1, 2, 3], "B": [2**n for n in (3, 4, 5)]}
def allowed(params):
    return params["A"] * params["B"] <= 48
ModelNew = None
"""


@given(st.dictionaries(st.text(), st.integers() | st.booleans() | st.text() | st.floats(-9, 9)))
def test_rewriting_params_changes_nothing_else(params):
    changed = with_params(KERNEL, params)
    assert read_params(changed) == params
    assert with_params(changed, {}) == with_params(KERNEL, {})


def test_every_allowed_setting_is_tried_once(tmp_path):
    task = spec("x + 1")
    with Store.create(tmp_path, Config(), task) as store, Evaluator(task, EvalConfig(["eager"])) as evaluator:
        tuner, rng = Tuner(store, evaluator.builder.search_space), np.random.default_rng(0)
        parent = store.add_candidate(Proposal(KERNEL, "start"))
        tried = [(1, 8)]
        while proposal := tuner.vary(parent, rng):
            assert store.add_candidate(proposal).parents == (parent.id,)
            tried.append(tuple(read_params(proposal.source).values()))
        assert sorted(tried) == [(a, b) for a, b in itertools.product([1, 2, 3], [8, 16, 32]) if a * b <= 48]
        broken = store.add_candidate(Proposal(KERNEL.replace("<= 48", "/ 0"), "start"))
        assert tuner.vary(broken, rng) is None
