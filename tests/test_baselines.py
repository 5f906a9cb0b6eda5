"""What a kernel is timed against."""

import pytest
from helpers import CASES, kernel
from kernelqd.cli.describe import speedups
from kernelqd.evaluators import Evaluation, Ratio, Timing

FILES = CASES / "relu" / "task.py", CASES / "relu" / "right_clamp.py"


def test_the_speed_up_over_the_fastest_baseline_comes_first():
    ratios = {
        name: Ratio(x, x, x) for name, x in {"eager": 3.0, "compile": 1.5, "autotune": 1.2, "against": 0.9}.items()
    }
    evaluation = Evaluation("ok", timings=(Timing("n=1", {}, ratios, 5, "warm", 0.1, ""),))
    assert speedups(evaluation) == "0.90x eval.against, 1.20x max-autotune, 1.50x torch.compile, 3.00x eager"
    assert evaluation.beats_pytorch


@pytest.mark.slow
def test_an_experts_kernel_is_timed_beside_the_baselines_however_its_file_was_saved(cli, tmp_path):
    expert = tmp_path / "l'été [1].py"
    expert.write_bytes(kernel("x.relu()").replace("\n", "\r\n").encode("utf-8-sig"))
    outcome = cli("check", *FILES, "eval.baselines=[eager]", f"eval.against={expert}", "--json")
    assert outcome.json["speedup"]["against"] > 0
    assert outcome.json["timings"][0]["seconds"].keys() == {"kernel", "eager", "against"}


@pytest.mark.parametrize(
    ("file", "message"), [("wrong_identity.py", "cannot be timed: wrong"), ("absent.py", "Cannot read")]
)
def test_a_bad_experts_kernel_is_named(cli, file, message):
    outcome = cli("check", *FILES, "eval.baselines=[eager]", f"eval.against={CASES / 'relu' / file}")
    assert (outcome.status, message in " ".join(outcome.err.split())) == (2, True), outcome.err


@pytest.mark.slow
def test_max_autotune_is_a_baseline(cli):
    found = cli("check", *FILES, "eval.baselines=[eager,compile,autotune]", "--json").json
    assert [name for name, ratio in found["speedup"].items() if ratio] == ["eager", "compile", "autotune"], found
