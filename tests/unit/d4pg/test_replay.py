import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core.spaces import Spaces
from ringspar.d4pg.priorities import Priorities
from ringspar.d4pg.replay import ReplayBuffer, StepBatch
from ringspar.d4pg.statistics import ReturnWindow
from tests.support.agents import get_transitions


def make_steps(*rows):
    """Each row is an agent's (observation, reward, event). Its next observation is one more."""
    observations, rewards, events = (np.array(column) for column in zip(*rows, strict=True))
    observations = observations.astype(np.float32)[:, None]
    return StepBatch(
        observations,
        -observations,
        rewards.astype(np.float32),
        observations + 1,
        terminated=np.isin(events, ["terminated", "both"]),
        truncated=np.isin(events, ["truncated", "both"]),
        acted=~np.isin(events, ["lost", "busy"]),
        interrupted=events == "lost",
        masks=np.ones((len(rows), 0), bool),
        next_masks=np.ones((len(rows), 0), bool),
    )


def make_replay(steps, *, n_step=3, capacity=100, recency=2):
    config = AgentConfig(replay_size=capacity, recency=recency)
    spec = config.build_network_spec(Spaces.create_flat(1, 1))
    replay = ReplayBuffer(spec, config, len(steps[0]), n_step)
    for rows in steps:
        replay.add(make_steps(*rows), 0.5)
    return replay


def get_contents(replay):
    """Reward sum, discount and next observation, by observation.

    A terminated episode's last observation is not stored, because it has no value.
    """
    batch = get_transitions(replay, 0.5)
    assert (batch.actions == -batch.observations).all()
    return {
        observation: (reward, discount, next_observation if discount else None)
        for observation, _, reward, discount, next_observation in np.vstack(batch[:5]).T.tolist()
    }


# With a discount of 0.5, rewards of 1 and 2 give returns of 1 + 2/2 and of 2.
@pytest.mark.parametrize(
    ("end", "discounts"), [("terminated", (0, 0)), ("both", (0, 0)), ("truncated", (0.25, 0.5))]
)
@pytest.mark.parametrize("capacity", [4, 100])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rewards_do_not_leak_between_episodes(end, discounts, capacity, interleaved):
    first_episode = [(0, 1, ""), (1, 2, end)]
    second_episode = [(10 + step, 100, "") for step in range(4)]
    steps = (
        list(zip([*first_episode, second_episode[0]], second_episode[1:], strict=True))
        if interleaved
        else [[step] for step in first_episode + second_episode]
    )
    rows = get_contents(make_replay(steps, capacity=capacity))
    next_observation = 2 if end == "truncated" else None
    assert rows.pop(0) == (2, discounts[0], next_observation)
    assert rows.pop(1) == (2, discounts[1], next_observation)
    assert {row[:2] for row in rows.values()} == {(175, 0.125)}


def test_full_buffer_keeps_the_newest_rows():
    replay = make_replay([[(step, 0, "")] for step in range(10)], n_step=1, capacity=4)
    assert sorted(get_contents(replay)) == [6, 7, 8, 9]
    assert replay.get_newest_observations(3).ravel().tolist() == [7, 8, 9]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(-8, 8), st.sampled_from(["", "", "terminated", "truncated", "lost"])),
        min_size=1,
        max_size=30,
    ),
    st.integers(1, 5),
)
def test_rows_are_n_step_sums_within_one_episode(history, n_step):
    expected = {}
    for first in range(len(history)):
        total = 0
        for age, (reward, end) in enumerate(history[first : first + n_step]):
            if end == "lost":
                break
            total += reward / 2**age
            if end or age == n_step - 1:
                discount = 0 if end == "terminated" else 0.5 ** (age + 1)
                expected[first] = (total, discount, first + age + 1 if discount else None)
                break
    steps = [[(index, reward, end)] for index, (reward, end) in enumerate(history)]
    assert get_contents(make_replay(steps, n_step=n_step)) == expected


def test_pending_transitions_survive_steps_without_action():
    steps = [(0, 1, ""), (9, 9, "busy"), (1, 2, ""), (9, 9, "busy"), (9, 9, "busy"), (2, 4, "")]
    assert get_contents(make_replay([[step] for step in steps])) == {0: (3, 0.125, 3)}


def test_sample_returns_one_transition_per_column():
    replay = make_replay([[(step, step, "")] for step in range(50)], n_step=1)
    batch = replay.sample(37, 0.5, np.random.default_rng(0))
    assert np.vstack(batch[:5]).T.tolist() == [[i, -i, i, 0.5, i + 1] for i in batch.indices]


def test_old_rows_use_the_current_discount():
    replay = make_replay([[(0, 0, "")], [(1, 0, "truncated")], [(2, 0, "terminated")]])
    assert get_transitions(replay, 0.75).discounts.tolist() == [0.75**2, 0.75, 0]


def test_priorities_sample_proportionally_with_importance_weights():
    priorities, rng = Priorities(7, exponent=0.5), np.random.default_rng(0)
    assert set(priorities.sample(3, 200, rng)[0]) == {0, 1, 2}
    priorities.update(np.arange(3), np.float32([0.04, 0.16, 1.0]))
    rows, weights = priorities.sample(3, 20_000, rng)
    assert np.bincount(rows) / 20_000 == pytest.approx([0.125, 0.25, 0.625], abs=0.01)
    assert weights[rows == 0][0] / weights[rows == 2][0] == pytest.approx(5**0.4, rel=0.01)
    assert set(priorities.sample(30, 500, rng)[0]) == set(range(7))


@pytest.mark.parametrize(
    ("ending", "expected"), [("truncated", (10, 10)), ("terminated", (1, 4.0951))]
)
def test_return_range_extrapolates_only_after_truncation(ending, expected):
    window = ReturnWindow(1, 0.9)
    for step in range(200):
        window.add(make_steps((0, 1, ending if step % 5 == 4 else "")))
    assert (
        window.estimate_range() == window.estimate_range(0.5) == pytest.approx(expected, rel=1e-4)
    )
    assert window.estimate_range(0.95)[1] == pytest.approx(
        4.5244 if ending == "terminated" else 20, rel=1e-4
    )


@pytest.mark.parametrize(("recency", "median_age"), [(1, 500), (2, 250), (3, 125)])
@pytest.mark.parametrize("capacity", [1000, 5000])
def test_sampling_reaches_every_row_and_prefers_recent_ones(recency, median_age, capacity):
    replay = make_replay([[(0, 0, "")]], capacity=capacity, recency=recency)
    replay.load_rows(np.zeros((capacity, 6), np.float32))
    replay.insert_count = 1000 if capacity > 1000 else 2300
    rows = replay.sample(100_000, 0.5, np.random.default_rng(0)).indices
    assert set(rows) == set(range(1000))
    ages = (replay.insert_count - 1 - rows) % capacity
    assert np.median(ages) == pytest.approx(median_age, rel=0.03)


@pytest.mark.parametrize(("usual_reward", "expected_maximum"), [(-1, 100), (0, 1e6)])
def test_reward_outlier_widens_the_range_only_if_rewards_are_sparse(usual_reward, expected_maximum):
    window = ReturnWindow(1, 0.9)
    for step in range(100):
        window.add(make_steps((0, 1e6 if step == 70 else usual_reward, "terminated")))
    assert window.estimate_range()[1] == expected_maximum


def test_return_window_skips_busy_steps_and_truncates_at_an_interruption():
    window = ReturnWindow(1, 0.9)
    for reward, event in [(1, ""), (9, "busy"), (1, ""), (9, "lost"), (-5, "terminated")]:
        window.add(make_steps((0, reward, event)))
    assert window.estimate_range(extrapolate=False) == pytest.approx((-5, 1.9))
