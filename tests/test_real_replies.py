"""The model-written replies in examples/replies."""

from pathlib import Path

import pytest
from helpers import ROOT
from kernelqd.conf import EvalConfig
from kernelqd.evaluators import Job
from kernelqd.evaluators.host.evaluator import Evaluator
from kernelqd.mutators.llm.guidance import first_variant, variant_in
from kernelqd.mutators.llm.reply import diagnosis_in, kernel_in, summary_of
from kernelqd.runtime.compiler import cpu_facts
from kernelqd.search.planner.edits import edits_in
from kernelqd.tasks import read_task

EXAMPLES = ROOT / "examples"


def reply(name):
    return (EXAMPLES / "replies" / f"{name}.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("task", "sizes"),
    [(EXAMPLES / "gated_norm.py", {"tokens": 21}), ("kmeans", {"points": 500, "features": 32, "clusters": 128})],
)
@pytest.mark.slow
def test_a_kernel_is_read_and_is_right(task, sizes):
    source = kernel_in(text := reply(f"{Path(task).stem}.kernel"))
    assert summary_of(text).startswith("I ")
    if "avx512dq" not in cpu_facts().get("flags", ""):
        pytest.skip("the kernel needs AVX-512")
    with Evaluator(read_task(str(task), sizes), EvalConfig(["eager"])) as evaluator:
        evaluation = evaluator.evaluate(Job(source, "search"))
    assert evaluation.status == "ok", evaluation.reason


@pytest.mark.slow
@pytest.mark.skipif("avx512dq" not in cpu_facts().get("flags", ""), reason="the kernels need AVX-512")
@pytest.mark.parametrize("file", sorted((ROOT / "examples" / "kernels").glob("*.py")), ids=lambda file: file.stem)
def test_an_agents_kernel_is_right(file):
    with Evaluator(read_task(file.stem), EvalConfig(["eager"])) as evaluator:
        evaluation = evaluator.evaluate(Job(file.read_text(), "check"))
    assert evaluation.status == "ok", evaluation.reason


def test_a_diagnosis_is_read():
    bottleneck, suggestion = diagnosis_in(reply("gated_norm.judge"))
    assert bottleneck.startswith("Vector instruction count")
    assert suggestion.endswith("the static schedule.")


def test_new_guidance_is_read():
    variant = variant_in(reply("gated_norm.guidance"), first_variant("cpu"))
    assert variant.note.startswith("strategies: All four kernels were right")
    assert variant.sections["pitfalls"] == first_variant("cpu").sections["pitfalls"]


def test_a_plan_and_its_revision_are_read():
    assert [(edit.id, edit.parent) for edit in edits_in(reply("splade.plan"))][:2] == [
        ("fused", None),
        ("strassen", "fused"),
    ]
    assert [edit.op for edit in edits_in(reply("splade.revision"))] == [
        "update",
        "prune",
        "update",
        "update",
        "insert",
        "insert",
    ]
