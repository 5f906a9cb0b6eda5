"""A worker's replies, which a candidate can forge."""

import contextlib
import json

import torch
from hypothesis import given
from hypothesis import strategies as st
from kernelqd.evaluators.protocol.codec import decode, encode
from kernelqd.evaluators.protocol.errors import Refusal, untrusted_data
from kernelqd.evaluators.protocol.messages import CallResult
from kernelqd.evaluators.protocol.tensors import RemoteTensor, Unsupported

DIMENSIONS = st.lists(st.integers(0, 2**40), max_size=3).map(tuple)
TENSORS = DIMENSIONS.flatmap(
    lambda shape: st.builds(
        RemoteTensor, st.sampled_from([torch.bool, torch.bfloat16]), st.just(shape), st.just(shape), st.integers(0)
    )
)
PLAIN = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False)
LEAVES = st.dictionaries(st.text(), PLAIN | TENSORS | st.builds(Unsupported, st.text()), max_size=3)
REPLIES = st.builds(CallResult, LEAVES, LEAVES, st.text())
JSON = st.recursive(PLAIN | st.text(), lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4)


@given(REPLIES)
def test_a_reply_arrives_as_it_was_sent(reply):
    assert decode(CallResult, json.loads(encode(reply))) == reply


@given(TENSORS, st.sampled_from(["type", "dtype", "shape", "strides", "address", "copied_to"]), JSON)
def test_a_forged_field_is_refused_or_has_its_type(tensor, field, forged):
    message = json.loads(encode(CallResult({"output": tensor}, {}, "")))
    message["outputs"]["output"][field] = forged
    with contextlib.suppress(Refusal):
        with untrusted_data():
            found = decode(CallResult, message).outputs["output"]
        assert isinstance(found.dtype, torch.dtype)
        assert {type(n) for n in (*found.shape, *found.strides, found.address)} == {int}
        assert found.copied_to is None or type(found.copied_to) is int
        assert found.nbytes >= 0
