"""A new run's networks compute what the source's did."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.network_spec import NetworkSpec
from ringspar.core.normalization import NormalizationState
from ringspar.core.spaces import Spaces
from ringspar.d4pg import warm_start
from ringspar.d4pg.weight_transfer import transfer_checkpoint
from ringspar.envs.read_spaces import read_spaces
from ringspar.errors import RingsparError
from ringspar.policy.checkpoint import Checkpoint, join_checkpoints
from tests.support.agents import make_batch, make_learner, make_normalization, randomize_weights
from tests.support.bench_trainer import BenchTrainer

FLAT = Spaces.create_flat(3, 2)


def make_box(*shape, bound=1):
    return Box(-bound, bound, shape)


def make_spaces(observation, action=None):
    action = action or make_box(2)
    return read_spaces(SimpleNamespace(observation_space=observation, action_space=action))


def make_untrained(spaces=FLAT, hidden=(8, 8), atoms=5, sides=(), **fields):
    checkpoint = Checkpoint.create_untrained(NetworkSpec(spaces, hidden, atoms, **fields), seed=1)
    return replace(checkpoint, sides=sides)


def make_source(*arguments, seed=0, **fields):
    checkpoint, rng = make_untrained(*arguments, **fields), np.random.default_rng(seed)
    weights, targets = np.float32(rng.normal(0, 0.3, (2, checkpoint.architecture.size)))
    mean, scale = np.float32(rng.uniform(0.5, 2, (2, checkpoint.spaces.observation_size)))
    state = NormalizationState(7, mean, scale, -10.0, 10.0)
    return replace(checkpoint, normalization=state, weights=weights, targets=targets, updates=900)


def play_episode(checkpoint, observations):
    episode = checkpoint.policy().start_episode(seed=0)
    return np.array([episode.act(observation) for observation in observations])


def compute_probabilities(checkpoint, critic_index=0):
    """At the same observation and action for every checkpoint."""
    state = checkpoint.normalization
    values = np.append((1 - state.observation_mean) / state.observation_scale, [0.5, -0.5])
    for layer in checkpoint.architecture.create_layers(checkpoint.weights)[1 + critic_index]:
        values = layer.forward_numpy(values)
    return np.exp(values) / np.exp(values).sum()


def fit_normalization(checkpoint, value_min=-10.0, value_max=10.0):
    size = checkpoint.spaces.observation_size
    mean, scale = np.float32(np.random.default_rng(2).uniform(0.5, 50, (2, size)))
    state = NormalizationState(1, mean, scale, value_min, value_max)
    return warm_start.adopt_normalization(checkpoint, state)


@settings(max_examples=30, deadline=None)
@given(
    history_length=st.integers(0, 2),
    added_history=st.integers(0, 2),
    added_widths=st.tuples(st.integers(0, 9), st.integers(0, 9)),
    norm=st.sampled_from([(), ("rms_norm",)]),
    has_critic=st.booleans(),
)
def test_policy_is_unchanged_by_new_inputs_and_units(
    history_length, added_history, added_widths, norm, has_critic
):
    old = {"b": make_box(2, 2), "d": Discrete(2, start=1)}
    new = {"a": make_box(3), "b": make_box(2, 3), "c": Discrete(3), "d": Discrete(4)}
    source = make_source(
        make_spaces(Dict(old)), (8, *norm, 8, *norm), history_length=history_length
    )
    if not has_critic:
        source = Checkpoint.from_policy(source.policy(), 900)
    hidden = (8 + added_widths[0], *norm, 8 + added_widths[1], *norm)
    history_length += added_history
    untrained = make_untrained(make_spaces(Dict(new)), hidden, 9, history_length=history_length)
    checkpoint, [warning] = transfer_checkpoint(source, untrained)
    assert "observation['b'] grew" in warning
    space = Dict(new, seed=0)
    observations = [space.sample() | {"d": 1 + step % 2} for step in range(5)]
    expected = play_episode(source, [{"b": o["b"][:, :2], "d": o["d"]} for o in observations])
    for result in (checkpoint, fit_normalization(Checkpoint.from_bytes(checkpoint.to_bytes()))):
        np.testing.assert_allclose(play_episode(result, observations), expected, atol=2e-3)
        assert (result.updates, result.inherited_updates) == (0, 900)
        assert not result.policy().is_untrained


def test_array_matches_the_field_that_it_became():
    source = make_source()
    spaces = make_spaces(Dict({"a": make_box(1), "b": make_box(3)}))
    checkpoint, warnings = transfer_checkpoint(source, make_untrained(spaces))
    actions = play_episode(checkpoint, [{"a": np.ones(1), "b": np.arange(3.0)}])
    np.testing.assert_allclose(actions, play_episode(source, [np.arange(3.0)]), atol=1e-6)
    assert not warnings


@pytest.mark.parametrize("is_stochastic", [False, True])
def test_sampling_can_be_added_or_removed(is_stochastic):
    spaces = Spaces.create_flat(3, 2, (3,))
    source = make_source(spaces, is_stochastic=not is_stochastic)
    checkpoint, _ = transfer_checkpoint(source, make_untrained(spaces, is_stochastic=is_stochastic))
    before, after = (item.policy().layers[-1].weight for item in (source, checkpoint))
    np.testing.assert_array_equal(before[:, [0, 1, -3, -2, -1]], after[:, [0, 1, -3, -2, -1]])


@pytest.mark.parametrize("reward_scale", [0.01, 1, 100])
def test_critic_keeps_its_distribution_when_rewards_are_rescaled(reward_scale):
    source = make_source()
    checkpoint, _ = transfer_checkpoint(source, make_untrained(critic_count=2))
    checkpoint = fit_normalization(checkpoint, -10 * reward_scale, 10 * reward_scale)
    expected = compute_probabilities(replace(source, weights=source.targets))
    for index in range(2):
        np.testing.assert_allclose(compute_probabilities(checkpoint, index), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hidden": (8, 4)}, r"agent.hidden must be \[8, 8\] or have wider layers"),
        ({"hidden": (8, 8, 8)}, "agent.hidden must be"),
        ({"spaces": Spaces.create_flat(2, 2)}, r"shape \(3,\) can only grow"),
        ({"spaces": Spaces.create_flat(3, 1)}, "the action must have 2 continuous elements"),
        ({"spaces": make_spaces(Dict({"a": make_box(4)}))}, "has none of its fields"),
    ],
)
def test_incompatible_change_is_refused(changes, cause):
    with pytest.raises(RingsparError, match=f"cannot start from the source: .*{cause}"):
        transfer_checkpoint(make_source(), make_untrained(**changes))


def test_each_change_of_the_policy_has_a_warning():
    source = make_source(make_spaces(Dict({"a": make_box(1), "b": make_box(1)})), history_length=2)
    spaces = make_spaces(Dict({"a": make_box(1)}), make_box(2, bound=3))
    _, warnings = transfer_checkpoint(source, make_untrained(spaces))
    for warning, cause in zip(warnings, ["['b'] is missing", "bounds", "history"], strict=True):
        assert cause in warning


def test_sides_match_by_name():
    red, blue = (make_source(sides=(name,), seed=len(name)) for name in ("red", "blue"))
    source = join_checkpoints([red, blue])
    untrained = join_checkpoints([make_untrained(sides=(name,)) for name in ("blue", "green")])
    checkpoint, [warning] = transfer_checkpoint(source, untrained)
    np.testing.assert_array_equal(checkpoint.policy().weights, blue.policy().weights)
    np.testing.assert_array_equal(checkpoint.others[0].weights, untrained.others[0].weights)
    assert "no side green" in warning and not checkpoint.others[0].inherited_updates
    with pytest.raises(RingsparError, match="a policy for side blue or green, got red"):
        transfer_checkpoint(red, untrained)


@pytest.mark.parametrize("sides", [("blue", "red"), ("green", "blue"), ("blue",), ()])
def test_each_side_of_shared_weights_keeps_its_policy_and_critic(sides):
    source = make_source(sides=("red", "blue"), side_count=2)
    source = replace(source, weights=source.targets)
    untrained = make_untrained(sides=sides, hidden=(8, 9), side_count=2 * (len(sides) == 2))
    checkpoint, warnings = transfer_checkpoint(source, untrained)
    assert len(warnings) == ("green" in sides)
    for side in sides or [None]:
        actual = checkpoint.select_side(side) if side else checkpoint
        expected = source.select_side({"green": "blue", None: "red"}.get(side, side))
        for compute in (compute_probabilities, lambda item: item.policy().act(np.ones(3))):
            np.testing.assert_allclose(compute(actual), compute(expected), atol=1e-5)


def test_actor_is_constant_until_the_critic_has_adapted(monkeypatch):
    monkeypatch.setattr(warm_start, "ACTOR_DELAY_UPDATES", 20)
    spaces = make_spaces(Box(-8, 8, (3,)), make_box(1, bound=2))
    source, observations = make_source(spaces), np.float32([[1, 0, 2], [0, -1, -3]])
    bench = BenchTrainer("Pendulum-v1", source=source, hidden=[8, 8])
    differences = []
    for update_count in (20, 100):
        bench.train(update_count)
        checkpoint = bench.trainer.get_checkpoint()
        actions = checkpoint.policy().act(observations)
        differences.append(np.abs(actions - source.policy().act(observations)).max())
    assert differences[0] < 1e-5 < differences[1] and checkpoint.inherited_updates == 900


@pytest.mark.parametrize("branch_sizes", [(), (3,)])
@torch.inference_mode()
def test_anchor_keeps_the_actor_near_the_source_across_a_normalization(branch_sizes, monkeypatch):
    def measure_deviation(anchor_weight):
        monkeypatch.setattr(warm_start, "ANCHOR_WEIGHT", anchor_weight)
        monkeypatch.setattr(warm_start, "ACTOR_DELAY_UPDATES", -1000)
        learner = make_learner(
            action_size=0 if branch_sizes else 2, branch_sizes=branch_sizes, inherited_updates=1000
        )
        source = randomize_weights(learner, 0, scale=0.3).get_checkpoint()
        learner.restore_checkpoint(replace(source, weights=source.targets))
        learner.set_normalization(make_normalization(2, mean=1, scale=2))
        for step in range(150):
            learner.apply_gradients(learner.compute_gradients(make_batch(learner, step)))
        observations = make_batch(learner, 0, 64).observations.T
        outputs = [
            compute_actor_outputs(item, observations) for item in (source, learner.get_checkpoint())
        ]
        deviations = outputs[0] - outputs[1]
        return (deviations - deviations.mean(1, keepdims=True)).std()

    assert measure_deviation(30) < measure_deviation(0) / 3


def compute_actor_outputs(checkpoint, observations):
    policy = checkpoint.policy()
    mean, scale = policy.input_normalization
    values = (observations - mean) / scale
    for layer in policy.layers:
        values = layer.forward_numpy(values)
    return values
