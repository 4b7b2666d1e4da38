"""The coordinator parses every uploaded file, so invalid bytes must raise RingsparError."""

import contextlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import RootModel

from ringspar.core import tensorfile
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import FORMAT, Checkpoint
from tests.support.coordinator import make_checkpoint_bytes

VALID_FILE = make_checkpoint_bytes(7, hidden=(4,))
HEADER, TENSORS = tensorfile.decode_tensors("checkpoint", FORMAT, RootModel[dict], VALID_FILE)
INDEX_END = 8 + int.from_bytes(VALID_FILE[:8], "little")
fuzz_settings = settings(max_examples=200, deadline=None, derandomize=True)
json_values = st.recursive(
    st.none() | st.integers(-2, 2**70) | st.floats() | st.text(max_size=4),
    lambda children: st.lists(children, max_size=3),
    max_leaves=4,
)


def reencode(source):
    with contextlib.suppress(RingsparError):
        return Checkpoint.from_bytes(source).to_bytes()


def is_rejected_or_intact(data):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(data)
        return {reencode(data), reencode(Path(file.name))} <= {None, VALID_FILE}


@fuzz_settings
@given(
    st.binary(max_size=200)
    | st.integers(0, len(VALID_FILE) - 1).map(lambda size: VALID_FILE[:size])
)
def test_random_and_truncated_bytes_are_rejected(data):
    with pytest.raises(RingsparError):
        Checkpoint.from_bytes(data)


@fuzz_settings
@given(st.integers(0, len(VALID_FILE) - 1) | st.integers(0, INDEX_END), st.integers(1, 255))
def test_changed_byte_is_detected(offset, mask):
    data = bytearray(VALID_FILE)
    data[offset] ^= mask
    assert is_rejected_or_intact(bytes(data))


@fuzz_settings
@given(
    st.sampled_from([*sorted(TENSORS), "header", "sha256"]),
    st.sampled_from(["dtype", "shape", "data_offsets"]),
    json_values | st.sampled_from(["BF16", "I32", "U8", "BOOL", "F8_E4M3", "F64"]),
)
def test_changed_index_entry_is_detected(name, field, value):
    index = json.loads(VALID_FILE[8:INDEX_END])
    index[name][field] = value
    text = json.dumps(index).encode()
    assert is_rejected_or_intact(len(text).to_bytes(8, "little") + text + VALID_FILE[INDEX_END:])


@fuzz_settings
@given(st.sampled_from(sorted(HEADER.root)), json_values)
def test_header_with_valid_checksum_is_rejected_or_matches_the_weights(key, value):
    data = tensorfile.encode_tensors(
        "checkpoint", FORMAT, RootModel(HEADER.root | {key: value}), TENSORS
    )
    with contextlib.suppress(RingsparError):
        actions = (
            Checkpoint.from_bytes(data).policy().compute_unit_actions(np.ones((2, 3), np.float32))
        )
        assert actions.shape == (2, 1) and np.isfinite(actions).all()
