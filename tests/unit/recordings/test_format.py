"""The recording format, and the reader of a directory."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import RootModel
from safetensors.numpy import load

from ringspar.core import limits, tensorfile
from ringspar.core.spaces import Spaces
from ringspar.errors import RingsparError
from ringspar.recordings import directory
from ringspar.recordings.directory import load_recordings
from ringspar.recordings.recording import decode_recordings, encode_recordings
from tests.support.recordings import create_recording

SPACES = Spaces.create_flat(3, 1, (2, 3))
DATA = encode_recordings([create_recording(SPACES, [3, 2], "red")])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.integers() | st.text(max_size=3),
    lambda children: st.lists(children, max_size=3),
    max_leaves=4,
)


def split_file():
    tensors = {name: array.copy() for name, array in load(DATA).items() if name != "sha256"}
    return json.loads(tensors.pop("header").tobytes())["header"], tensors


def join_file(header, tensors, version=1):
    return tensorfile.encode_tensors("recording", version, RootModel(header), tensors)


def write_game(path, recording):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode_recordings([recording]))


@settings(max_examples=25, deadline=None)
@given(
    st.sampled_from([SPACES, Spaces.create_flat(1, 2), Spaces.create_flat(2, 0, (4,))]),
    st.lists(st.lists(st.integers(1, 5), min_size=1, max_size=4), min_size=1, max_size=3),
)
def test_round_trip(spaces, lengths_by_side):
    expected = [create_recording(spaces, item, f"s{i}") for i, item in enumerate(lengths_by_side)]
    for actual, original in zip(
        decode_recordings(encode_recordings(expected)), expected, strict=True
    ):
        assert (actual.side, actual.spaces) == (original.side, spaces)
        np.testing.assert_equal(actual.trajectories, original.trajectories)


@settings(max_examples=100, deadline=None)
@given(st.integers(0, len(DATA)), st.integers(0, 16), st.binary(max_size=8))
def test_damaged_bytes_are_refused_or_harmless(start, removed_count, inserted):
    try:
        recordings = decode_recordings(DATA[:start] + inserted + DATA[start + removed_count :])
    except RingsparError:
        return
    assert encode_recordings(recordings) == DATA


@settings(max_examples=200, deadline=None)
@given(st.data(), JSON_VALUES)
def test_any_header_with_a_valid_checksum_is_refused_or_consistent(data, value):
    header, tensors = split_file()
    node = header
    while True:
        key = data.draw(st.sampled_from(list(node if isinstance(node, dict) else range(len(node)))))
        if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 4))):
            break
        node = node[key]
    node[key] = value
    try:
        [recording] = decode_recordings(join_file(header, tensors))
    except RingsparError:
        return
    for item in recording.trajectories:
        assert len(item.observations) == len(item.masks) == len(item.actions) + 1


@pytest.mark.parametrize(
    ("name", "index", "value", "cause"),
    [
        ("0.actions", (0, 0), 1.5, "outside its action space"),
        ("0.actions", (0, 1), 2, "outside its action space"),
        ("0.actions", (0, 2), 0.5, "outside its action space"),
        ("0.masks", 4, 0, "action mask forbids"),
        ("0.rewards", 0, np.nan, "not finite"),
    ],
)
def test_invalid_values_are_refused(name, index, value, cause):
    header, tensors = split_file()
    tensors[name][index] = value
    with pytest.raises(RingsparError, match=cause):
        decode_recordings(join_file(header, tensors))


def test_newer_format_is_refused():
    with pytest.raises(RingsparError, match="has format 2, expected 1 to 1"):
        decode_recordings(join_file(*split_file(), version=2))


def test_directory_is_joined_by_side(tmp_path):
    for name, side in {"a": "red", "b": "blue", "nested/c": "red"}.items():
        write_game(tmp_path / f"{name}.recording", create_recording(SPACES, [2, 3], side))
    (tmp_path / "notes.txt").write_text("ignored")
    summary = [(item.side, item.game_count, item.step_count) for item in load_recordings(tmp_path)]
    assert summary == [("blue", 1, 5), ("red", 2, 10)]


def test_newest_games_are_kept_within_the_limit(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(directory, "MAX_RECORDING_STEPS", 8)
    for length in (2, 3, 4):
        write_game(tmp_path / f"{length}.recording", create_recording(SPACES, [length]))
    assert load_recordings(tmp_path)[0].step_count == 7
    assert "using only 2 games" in caplog.text


def test_directory_errors_name_the_file(tmp_path):
    for path, cause in {tmp_path / "missing": "is not one", tmp_path: "has no"}.items():
        with pytest.raises(RingsparError, match=cause):
            load_recordings(path)
    recording, path = create_recording(SPACES, [2]), tmp_path / "a.recording"
    write_game(tmp_path / "b.recording", recording)
    write_game(path, replace(recording, spaces=SPACES.model_copy(update={"action_repeat": 2})))
    with pytest.raises(RingsparError, match=r"a\.recording does not .* got env.action_repeat = 2"):
        load_recordings(tmp_path)
    path.write_bytes(DATA[:-1])
    with pytest.raises(RingsparError, match=r"a\.recording: not a ringspar recording"):
        load_recordings(tmp_path)
    with path.open("wb") as file:
        file.truncate(limits.MAX_RECORDING_BYTES + 1)
    with pytest.raises(RingsparError, match=r"a\.recording: .* at most 33,554,432 bytes"):
        load_recordings(tmp_path)
