"""Reading replies as models really write them."""

import contextlib
import random
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.archive import Variant
from kernelqd.evaluators.build.identity import source_digest
from kernelqd.mutators.llm.edits import Unusable, apply_edits
from kernelqd.mutators.llm.guidance import first_variant, variant_in
from kernelqd.mutators.llm.reply import diagnosis_in, kernel_in, summary_of
from kernelqd.search.planner.edits import edits_in

FILE = "import torch\n\n\nclass ModelNew:\n    def forward(self, x):\n        y = x + 1\n\n        return y * 2\n"


def edit(search, replacement):
    return f"<<<<<<< SEARCH\n{search}\n=======\n{replacement}\n>>>>>>> REPLACE\n"


@pytest.mark.parametrize(
    ("text", "changed"),
    [
        (edit("        y = x + 1", "        y = x + 3"), FILE.replace("+ 1", "+ 3")),
        (edit("y = x+1\nreturn y * 2  ", "y = x\nreturn y"), FILE.replace(" + 1\n", "").replace(" * 2", "")),
        (edit("x + 1", "x - 1") + edit("x - 1", "x / 1"), FILE.replace("+ 1", "/ 1")),
        ("```python\n" + edit("\t\treturn y * 2", "\t\treturn y") + "```", FILE.replace(" * 2", "")),
        ("<<<<<<< SEARCH\nimport torch\n=======\n>>>>>>> REPLACE", FILE.replace("import torch\n", "")),
    ],
    ids=["exact", "drifted", "parts of lines", "tabs in a fence", "deletion"],
)
def test_edits(text, changed):
    assert kernel_in(f"Faster.\r\n{text}", FILE) == changed
    assert summary_of(f"Faster.\r\n{text}") == "Faster."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (edit("z = 9", "z = 8"), "Edit 1 matches nowhere"),
        (edit("x + 1", "x + 2") + edit("y", "z"), "Edit 2 matches 2 places"),
        (edit("x + 1", "x + 1"), "change nothing"),
        (edit("", "x"), "no text to search for"),
        (edit("x + 1", "x + 2") + "<<<<<<< SEARCH\ny", "incomplete"),
        ("I cannot help with that.", "no code block"),
    ],
)
def test_a_bad_edit_is_an_error_and_never_a_no_op(text, message):
    with pytest.raises(Unusable, match=message):
        kernel_in(text, FILE)


@given(st.integers(0, 10**6))
def test_an_edit_with_drifted_whitespace_changes_its_own_lines_only(seed):
    rng = random.Random(seed)
    lines = [" " * rng.choice([0, 4, 8]) + f"v{i} = {rng.randrange(3)} + 1" for i in range(rng.randint(1, 12))]
    i = rng.randrange(len(lines))
    pad = " " * rng.randrange(9)
    search = pad + lines[i].strip().replace(" ", rng.choice(["", " ", "  "])) + rng.choice(["", " "])
    expected = [*lines[:i], lines[i].replace(lines[i].strip(), "changed"), *lines[i + 1 :]]
    assert apply_edits("\n".join(lines), edit(search, pad + "changed")).split("\n") == expected


PIECES = ["```python\n", "```\n", "~~~\n", "<think>", "</think>", "\r\n", FILE, "=======\n", "<<<<<<< SEARCH\n", "x\n"]


@given(st.lists(st.sampled_from([*PIECES, ">>>>>>> REPLACE\n"]) | st.text(max_size=5), max_size=12), st.booleans())
def test_any_reply_gives_a_file_or_a_reason(pieces, is_cut):
    reply = "".join(pieces)
    assert len(summary_of(reply)) <= 500
    try:
        source = kernel_in(reply, FILE, is_cut)
    except Unusable as unusable:
        assert str(unusable)
    else:
        assert "ModelNew" in source or "SEARCH" in reply


def test_comments_and_layout_do_not_make_another_kernel():
    source = 'S = """\nextern "C" void f() {\n  g("a  // b"); }\n"""\nx = 1\n'
    same = '"""Doc."""\nS = """\n\n// new\nextern "C" void f() { /* no */\n      g("a  // b"); }\n"""\nx = (1)  # one\n'
    assert source_digest(source) == source_digest(same)
    assert source_digest(source) != source_digest(source.replace("// b", "// c"))
    assert source_digest(source) != source_digest(source.replace("a  ", "a "))


def test_only_the_guidance_sections_can_be_edited():
    parent = Variant(None, "", first_variant("cpu").sections, id=1)
    reply = "<pitfalls>Mind tails.</pitfalls><rules>Cheat.</rules><why>Tails failed.</why>"
    assert variant_in(reply, parent) == Variant(
        1, "pitfalls: Tails failed.", parent.sections | {"pitfalls": "Mind tails."}
    )
    for text in ("", "x\n# Your reply\nOnly prose.", "x" * 3000, parent.sections["pitfalls"]):
        assert variant_in(f"<pitfalls>{text}</pitfalls>", parent) is None


FRAGMENTS = [
    "\n",
    " ",
    "~",
    "`",
    "```\n",
    "BOTTLENECK: x",
    "SUGGESTION",
    "<<<<<<< SEARCH\n",
    "=======\n",
    "x\n",
    "[",
    "{",
]
FRAGMENTS += [
    ">>>>>>> REPLACE\n",
    "<why>",
    "</why>",
    "<pitfalls>",
    "<think>",
    "</think>",
    "class ",
    "ModelNew",
    "#",
    "-",
]


@pytest.mark.parametrize("seed", range(4))
def test_no_reply_keeps_a_parser_busy(seed):
    """Each takes milliseconds. One that is quadratic in these replies takes minutes."""
    rng, parent = random.Random(seed), first_variant("cpu")
    parsers = [diagnosis_in, summary_of, edits_in, lambda reply: kernel_in(reply, "x\n" * 20_000)]
    for repeated in FRAGMENTS[seed::4]:
        for units in ([repeated], [repeated, *rng.sample(FRAGMENTS, 2)]):
            before, after = ("".join(rng.sample(FRAGMENTS, 3)) for _ in range(2))
            reply = f"BOTTLENECK: x\n{before}\n{''.join(units) * (200_000 // len(''.join(units)))}{after}"
            began = time.thread_time()
            for parse in (*parsers, lambda reply: variant_in(reply, parent)):
                with contextlib.suppress(Unusable):
                    parse(reply)
            assert time.thread_time() - began < 10, (before, units, after)


def test_a_long_edit_of_a_long_file_is_found():
    source = "x\n" * 50_000 + "y\n"
    assert apply_edits(source, edit("x\n" * 25_000 + "y", "z")) == "x\n" * 25_000 + "z\n"
    with pytest.raises(Unusable, match="more than 100 edits"):
        apply_edits(FILE, edit("a", "b") * 101)
