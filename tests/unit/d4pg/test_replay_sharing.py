"""Transitions that one replay buffer copies and another appends."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces
from ringspar.d4pg.replay import NEXT, PREVIOUS, SPAN, ReplayBuffer
from ringspar.errors import RingsparError
from tests.unit.d4pg.test_replay import make_steps


def make_buffer(history_length=0, capacity=1000):
    config = AgentConfig(replay_size=capacity, history_length=history_length)
    return ReplayBuffer(config.build_network_spec(Spaces.create_flat(1, 1)), config, 2, 3)


def get_columns(replay, indices):
    return np.vstack(replay.get_batch(np.array(indices, int) % replay.capacity, 0.5)[:5]).T.tolist()


EVENTS = st.sampled_from(["", "", "", "terminated", "truncated", "busy", "lost"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(EVENTS, EVENTS, st.booleans()), max_size=40), st.sampled_from([0, 3]))
def test_appended_transitions_equal_their_source_and_leave_own_ones_intact(events, history_length):
    source, mixed = make_buffer(history_length), make_buffer(history_length)
    copied_count, own_indices, appended_indices = 0, [], []
    for step, (first, second, should_copy) in enumerate(events):
        steps, start = make_steps((step, step, first), (100 + step, -step, second)), len(mixed)
        source.add(steps, 0.5)
        mixed.add(steps, 0.5)
        own_indices += range(start, len(mixed))
        if should_copy and len(source) > copied_count:
            start, rows = len(mixed), source.copy_transitions(np.arange(copied_count, len(source)))
            copied_count += mixed.append_rows(rows.ravel())
            appended_indices += range(start, len(mixed))
            assert copied_count == len(source)
    expected = get_columns(source, range(len(source)))
    assert get_columns(mixed, own_indices) == expected
    assert sorted(get_columns(mixed, appended_indices)) == sorted(expected[:copied_count])


def make_rows():
    source = make_buffer()
    for step in range(6):
        source.add(make_steps((step, 1, ""), (100 + step, 1, "")), 0.5)
    return source.copy_transitions(np.arange(len(source))), get_columns(source, range(len(source)))


def test_appended_rows_wrap_around_a_full_buffer():
    (rows, expected), replay = make_rows(), make_buffer(capacity=17)
    for _ in range(30):
        replay.append_rows(rows)
        assert all(column in expected for column in get_columns(replay, range(len(replay))))


@pytest.mark.parametrize(
    ("column", "value"), [(0, np.nan), (NEXT, 99), (NEXT, -1), (PREVIOUS, 1), (SPAN, 1000)]
)
def test_invalid_rows_are_rejected(column, value):
    (rows, _), replay = make_rows(), make_buffer()
    with pytest.raises(RingsparError, match="rows of 6 values"):
        replay.append_rows(rows.ravel()[1:])
    rows[0, column] = value
    with pytest.raises(RingsparError, match="row 0 has"):
        replay.append_rows(rows)
    assert not len(replay)
