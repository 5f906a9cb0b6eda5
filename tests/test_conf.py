from dataclasses import asdict

import pytest
import yaml
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from kernelqd.conf import Config, UsageError
from kernelqd.conf.compose import compose, to_yaml


def test_the_presets_agree_with_the_schema():
    assert compose([]) == Config()
    assert compose(["budget=quick", "budget.minutes=9"]).budget.evaluations < Config().budget.evaluations


def test_overrides_are_typed_and_survive_being_saved():
    config = compose(
        [
            "sizes.rows=128",
            "+sizes.shape=(3,4)",
            "eval.baselines=[eager]",
            "start_from=[a b.py, runs/é]",
            "cluster=local",
        ]
    )
    assert config.sizes == {"rows": 128, "shape": [3, 4]}
    assert config.start_from == ["a b.py", "runs/é"]
    assert Config.from_dict(yaml.safe_load(to_yaml(config))) == config


@settings(max_examples=25)
@given(st.text(" /\\'\"${}[](),=:é日~*#a1", min_size=1, max_size=12))
@example("${oc.env:HOME}")
@example("python 'my model.py' --flag=\"x\"")
def test_a_path_or_a_command_arrives_as_it_was_typed(text):
    assume(not (text[0] == text[-1] and text[0] in "'\""))
    assert compose([f"llm.command={text}"]).llm.command == text


def test_a_resume_changes_only_what_it_names():
    first = compose(["task=softmax", "budget.minutes=3", "llm.model=a"])
    expected = asdict(first) | {"budget": {"evaluations": 7, "minutes": 3, "usd": None, "calls": 300}}
    assert asdict(compose(["budget.evaluations=7"], first)) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("budget.evalutions=3", "Did you mean budget.evaluations"),
        ("minutes=3", "Did you mean budget.minutes"),
        ("budget=quik", "Did you mean quick"),
        ("budget.evaluations=many", "could not be converted"),
        ("budget.evaluations=0", "above zero"),
        ("budget.minutes=nan", "above zero"),
        ("budget.evaluations=null", "needs a limit"),
        ("dtype=bfloat", "Did you mean bfloat16"),
        ("eval.baselines=[compiled]", "Did you mean compile"),
        ("llm.api_base=http://localhost", "needs llm.model"),
        ("softmax", "key=value"),
    ],
)
def test_a_bad_option_names_its_cause(override, message):
    with pytest.raises(UsageError, match=message):
        compose([override])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("cluster.address=head:6379", "needs cluster=ray"),
        ("cluster=ray cluster.address=http://head:8265", "HOST:PORT"),
        ("cluster=ray cluster.address=head:6379 cluster.gpus=[0]", "this machine's GPUs"),
        ("seed=1,2", "need --multirun"),
    ],
)
def test_cluster_and_sweep_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(UsageError, match=message):
        compose(options.split())


@pytest.mark.parametrize(
    ("variable", "options", "address"),
    [
        ("head:6379", "", "head:6379"),
        ("ray://head:10001", "", "ray://head:10001"),
        ("local", "", None),
        ("head:6379", "cluster.address=other:1", "other:1"),
        ("head:6379", "cluster.gpus=[0]", None),
    ],
)
def test_ray_address_is_honoured_unless_an_option_says_otherwise(variable, options, address, monkeypatch):
    from kernelqd.evaluators.cluster.connection import with_address

    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert with_address(compose(["cluster=ray", *options.split()]).cluster).address == address


def test_a_resume_can_leave_its_cluster():
    on_ray = compose(["cluster=ray", "cluster.address=head:6379"])
    assert compose(["cluster.address=other:1"], on_ray).cluster.address == "other:1"
    assert compose(["cluster=local"], on_ray).cluster == compose([]).cluster
