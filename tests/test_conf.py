from dataclasses import asdict

import pytest
import yaml
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from kernelqd.conf import Config, UsageError
from kernelqd.conf.compose import compose, to_yaml
from kernelqd.conf.void import void_options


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
@pytest.mark.slow
def test_a_path_or_a_command_arrives_as_it_was_typed(text):
    assume(not (text[0] == text[-1] and text[0] in "'\""))
    assert compose([f"llm.command={text}"]).llm.command == text


def test_a_resume_changes_only_what_it_names():
    first = compose(["task=softmax", "budget.minutes=3", "llm.model=a"])
    expected = asdict(first) | {"budget": {"evaluations": 7, "minutes": 3, "usd": None, "calls": 300, "tokens": None}}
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


@pytest.mark.parametrize(
    ("options", "device", "void"),
    [
        ("budget=quick", "none", ""),
        ("search.plan_share=0 memory.enabled=true memory.file=m", "cpu", "memory.enabled memory.file"),
        ("memory.enabled=false memory.file=m", "cpu", "memory.file"),
        ("llm.judge=false budget.usd=1 llm.command=null llm.context=null", "cpu", "llm.judge budget.usd"),
        ("llm.command=cat llm.temperature=1 llm.timeout=5", "cpu", "llm.temperature"),
        ("llm.command=cat llm.model=a llm.temperature=1", "cpu", ""),
        ("llm.models=[a@http://127.0.0.1:1] llm.api_base=http://127.0.0.1:2", "cpu", "llm.api_base"),
        ("search.islands=1 search.migrate_every=3", "gpu", "search.migrate_every"),
        ("eval.nsight=false cluster.devices=2", "cpu", "eval.nsight cluster.devices"),
        ("eval.nsight=false cluster.devices=2", "gpu", ""),
        ("search.surrogate=false eval.baselines=[eager]", "none", "search.surrogate eval.baselines"),
    ],
)
def test_an_option_that_the_rest_make_void_is_named(options, device, void):
    given = [option.partition("=")[0] for option in options.split()]
    assert [text.split()[0] for text in void_options(compose(options.split()), given, device)] == void.split()
