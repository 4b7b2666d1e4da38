"""The replay buffer against a model that stores every transition whole."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ringspar.config.model import AgentConfig
from ringspar.core import tensorfile
from ringspar.core.spaces import Spaces
from ringspar.d4pg import replay_sample
from ringspar.d4pg.device_replay import DeviceReplayBuffer
from ringspar.d4pg.replay import ReplayBuffer, StepBatch
from ringspar.d4pg.replay_sample import ReplaySample
from ringspar.errors import RingsparError
from tests.support.agents import get_transitions
from tests.support.bench_trainer import BenchTrainer
from tests.support.masked_env import get_masked_id

DISCOUNT = 0.5


class Case(NamedTuple):
    seed: int = 0
    n_step: int = 3
    history_length: int = 2
    agent_count: int = 2
    capacity: int = 5000
    step_count: int = 300
    choice_count: int = 0
    termination_rate: float = 0.05
    truncation_rate: float = 0
    interruption_rate: float = 0
    first_agent_rate: float = 1  # how often it acts


rates = st.sampled_from([0, 0.05, 0.3])
cases = st.builds(
    Case,
    seed=st.integers(0, 999),
    n_step=st.integers(1, 6),
    history_length=st.integers(0, 5),
    agent_count=st.integers(1, 3),
    capacity=st.sampled_from([1, 30, 5000]),
    step_count=st.sampled_from([10, 300]),
    choice_count=st.sampled_from([0, 3]),
    termination_rate=rates,
    truncation_rate=rates | st.just(1),
    interruption_rate=rates,
    first_agent_rate=st.sampled_from([1, 0.5, 0.02]),
)


def create_replay(case, buffer_type=ReplayBuffer):
    config = AgentConfig(replay_size=case.capacity, history_length=case.history_length)
    spaces = Spaces.create_flat(2, 1, (case.choice_count,) if case.choice_count else ())
    return buffer_type(config.build_network_spec(spaces), config, case.agent_count, case.n_step)


def build_input(case, earlier_steps, observation):
    history = np.zeros((case.history_length, 4 + case.choice_count))
    for row, (earlier, action, *_) in zip(history, reversed(earlier_steps), strict=False):
        row[:] = *(earlier - observation), *action, 1
    return *observation, *history.flat


def build_transition(case, episode, first, following, is_terminal):
    """`following` is the observation and mask after the episode's last step."""
    observation, action, mask, _ = episode[first]
    reward = sum(step[3] * DISCOUNT**age for age, step in enumerate(episode[first:]))
    inputs = build_input(case, episode[:first], observation)
    if is_terminal:
        return *inputs, *action, reward, 0, *inputs, *mask, *mask
    discount, next_inputs = (
        DISCOUNT ** len(episode[first:]),
        build_input(case, episode, following[0]),
    )
    return *inputs, *action, reward, discount, *next_inputs, *mask, *following[1]


def fill_replay(case, buffer_type=ReplayBuffer, on_step=lambda replay: None):
    """Return the buffer, and the transitions that it should have received, in order."""
    rng, count = np.random.default_rng(case.seed), case.agent_count
    replay = create_replay(case, buffer_type)
    episodes, transitions = defaultdict(list), []

    def sample_values(*shape):
        return rng.integers(-999, 999, (count, *shape)).astype(np.float32)

    observations, masks = sample_values(2), sample_values(case.choice_count) > 0
    for _ in range(case.step_count):
        action_rates = [case.first_agent_rate] + [1] * (count - 1)
        flag_rates = (
            case.termination_rate,
            case.truncation_rate,
            action_rates,
            case.interruption_rate,
        )
        steps = StepBatch(
            observations.copy(),
            sample_values(1 + case.choice_count),
            sample_values(),
            sample_values(2),
            *(rng.random(count) < rate for rate in flag_rates),
            masks.copy(),
            sample_values(case.choice_count) > 0,
        )
        replay.add(steps, DISCOUNT)
        on_step(replay)
        for agent in steps.interrupted.nonzero()[0]:
            episodes[agent].clear()
        for agent in steps.acted.nonzero()[0]:
            step, episode = StepBatch(*(field[agent] for field in steps)), episodes[agent]
            episode.append((step.observations, step.actions, step.masks, step.rewards))
            observations[agent], masks[agent] = following = step.next_observations, step.next_masks
            has_ended = step.terminated or step.truncated
            transitions += [
                build_transition(case, episode, first, following, step.terminated)
                for first in range(max(len(episode) - case.n_step, 0), len(episode))
                if has_ended or len(episode) - first == case.n_step
            ]
            if has_ended:
                episode.clear()
                observations[agent] = sample_values(2)[agent]
    return replay, transitions


def list_transitions(replay):
    """Oldest first."""
    indices = np.arange(replay.insert_count - len(replay), replay.insert_count) % replay.capacity
    return list(map(tuple, np.vstack(replay.get_batch(indices, DISCOUNT)[:7]).T.tolist()))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(cases)
@example(Case(capacity=30, first_agent_rate=0.005, step_count=2000, n_step=1))
@example(Case(capacity=1000, truncation_rate=1, step_count=1500))
@example(Case(capacity=300, step_count=900, history_length=9, termination_rate=0.01))
def test_transitions_equal_the_model(case):
    replay, expected = fill_replay(case)
    actual = list_transitions(replay)
    # Lost episodes and last observations fill the spare rows, and long waits outlast them.
    is_regular = (case.truncation_rate, case.interruption_rate, case.first_agent_rate) == (0, 0, 1)
    if is_regular or case.capacity == 5000:
        assert actual == expected[-case.capacity :]
    elif expected:
        assert set(actual) <= set(expected) and len(set(actual)) >= len(actual) / 2
    if expected:
        batch = replay.sample(50, DISCOUNT, np.random.default_rng(0))
        assert set(map(tuple, np.vstack(batch[:7]).T.tolist())) <= set(actual)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(cases, st.sampled_from([np.inf, 0, 500, 5000]))
@example(Case(capacity=300, step_count=900), np.inf)
def test_copied_rows_preserve_transitions(case, max_bytes):
    replay, _ = fill_replay(case)
    rows, restored = replay.copy_rows(max_bytes), create_replay(case)
    restored.load_rows(ReplaySample.from_bytes(ReplaySample("", rows).to_bytes()).rows)
    expected, actual = set(list_transitions(replay)), list_transitions(restored)
    assert rows.nbytes <= max_bytes and len(actual) == len(set(actual))
    assert set(actual) == expected if max_bytes == np.inf else set(actual) <= expected


@settings(max_examples=12, deadline=None, derandomize=True)
@given(cases, st.sampled_from([0.02, 0.3]))
@example(Case(capacity=30, first_agent_rate=0.005, step_count=1000, n_step=1), 0.1)
def test_device_buffer_gathers_the_same_batches(case, sampling_rate):
    """Without a GPU, it runs the same code on CPU tensors."""
    device, rng = "cuda" if torch.cuda.is_available() else "cpu", np.random.default_rng(case.seed)

    def compare_batches(replay, rate=sampling_rate):
        if len(replay) and rng.random() < rate:
            actual = replay.sample(64, discount := rng.random(), rng)
            expected = ReplayBuffer.get_batch(replay, actual.indices, discount)
            assert torch.vstack(actual[:7]).cpu().allclose(torch.tensor(np.vstack(expected[:7])))

    buffer_type = partial(DeviceReplayBuffer, device=device)
    replay, _ = fill_replay(case, buffer_type, compare_batches)
    restored = create_replay(case, buffer_type)
    restored.load_rows(replay.copy_rows())
    compare_batches(restored, 1)


@pytest.mark.parametrize("history_length", [0, 8])
def test_subsample_spans_the_buffer_and_spends_few_rows_on_histories(history_length):
    case = Case(history_length=history_length, step_count=2000, termination_rate=0)
    (replay, transitions), restored = fill_replay(case), create_replay(case)
    restored.load_rows(replay.copy_rows(1000 * 4 * 7))
    indices = {transition: index for index, transition in enumerate(transitions)}
    kept = [indices[transition] for transition in list_transitions(restored)]
    assert len(kept) > 450 and min(kept) < 1000 and max(kept) == len(transitions) - 1


def test_sample_with_an_unknown_tensor_is_refused():
    header, tensors = replay_sample._Header(source_digest=""), {"steps": np.ones((3, 7))}
    with pytest.raises(RingsparError, match="must hold one matrix"):
        ReplaySample.from_bytes(tensorfile.encode_tensors("replay sample", 1, header, tensors))


def test_stored_histories_equal_what_the_policy_received():
    bench = BenchTrainer(get_masked_id(), history_length=5, restart_after=6, n_step=2)
    collector, replay, received = bench.trainer.collector, bench.trainer.replay, {}

    def act(inputs, masks, rng):
        actions = collector.env.action_codec.sample_actions(rng, masks)
        received.update(zip(map(bytes, inputs[:, :2]), np.hstack([inputs, masks]), strict=True))
        return actions

    for step in range(60):
        replay.add(collector.step({0: act}, 0)[0], DISCOUNT)
        if step == 40:
            collector.interrupt_episodes()
    batch = get_transitions(replay, DISCOUNT)
    first_rows = np.vstack([batch.observations, batch.masks]).T
    next_rows = np.vstack([batch.next_observations, batch.next_masks]).T
    # The policy never receives an episode's last observation.
    rows = [*first_rows, *(row for row in next_rows if bytes(row[:2]) in received)]
    assert len(rows) > 600 and all((row == received[bytes(row[:2])]).all() for row in rows)
