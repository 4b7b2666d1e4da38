"""The parts of the peers' command that need neither library."""

import itertools
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.bench import evaluate_peer
from benchmarks.peers import POLICY_FILE, recipes
from benchmarks.peers.actor import Actor
from benchmarks.peers.autoreset_envs import AutoresetEnvs
from benchmarks.peers.evaluator import (
    Evaluator,
    InlineStoppingRule,
    decode_episodes,
    encode_episodes,
)
from benchmarks.peers.tasks import TASKS
from ringspar.core.spaces import Spaces
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import resolve_config
from tests.support.simulated import make_episodes


def make_actor(spaces, hidden=(5,), seed=0, **changes):
    rng = np.random.default_rng(seed)
    size, output_size = spaces.observation_size, spaces.continuous_size + sum(spaces.branch_sizes)
    layers = [
        (rng.normal(size=shape[::-1]).astype("f").T, rng.normal(size=shape[1]).astype("f"))
        for shape in itertools.pairwise([size, *hidden, output_size])
    ]
    mean, scale = rng.normal(size=size).astype("f"), rng.uniform(1, 2, size).astype("f")
    return replace(Actor(spaces, layers, "relu", True, mean, scale, np.inf), **changes)


def make_pendulum(target_return):
    config = resolve_config(
        "Pendulum-v1", {"target": {"mean_return": target_return}, "env": {"max_episode_steps": 3}}
    )
    return config, make_actor(make_env(config, 1).spaces)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    hidden=st.lists(st.integers(1, 6), max_size=3),
    activation=st.sampled_from(["relu", "tanh"]),
    is_squashed=st.booleans(),
    observation_limit=st.sampled_from([0.5, np.inf]),
)
def test_actor_survives_serialization(hidden, **changes):
    actor = make_actor(Spaces.create_flat(3, 2), hidden, **changes)
    observations = np.random.default_rng(1).normal(size=(7, 3)).astype("f")
    actions = Actor.from_bytes(actor.to_bytes()).compute_unit_actions(observations)
    np.testing.assert_allclose(actions, actor.compute_unit_actions(observations), atol=1e-5)
    assert np.abs(actions).max() <= 1


@settings(derandomize=True, deadline=None, max_examples=25)
@given(continuous_size=st.integers(0, 2), mask=st.lists(st.booleans(), min_size=1).filter(any))
def test_actor_selects_best_allowed_choice(continuous_size, mask):
    actor = make_actor(Spaces.create_flat(3, continuous_size, (len(mask),)), hidden=())
    observations = np.random.default_rng(1).normal(size=(7, 3)).astype("f")
    [(matrix, bias)] = actor.layers
    outputs = (observations - actor.observation_mean) / actor.observation_scale @ matrix + bias
    choices = np.where(mask, outputs[:, continuous_size:], -np.inf).argmax(1)
    np.testing.assert_allclose(
        actor.compute_unit_actions(observations, np.array([mask] * 7)),
        np.column_stack([np.tanh(outputs[:, :continuous_size]), choices]),
        atol=1e-5,
    )


def test_autoreset_mask_belongs_to_observation_after_reset():
    config = resolve_config("Taxi-v4", {"env": {"max_episode_steps": 3}})
    envs, taxi = AutoresetEnvs(config, 2, slot=0), gymnasium.make("Taxi-v4").unwrapped
    rows = np.concatenate([envs.get_rows(), *(envs.step(np.ones((2, 1), "f")) for _ in range(30))])
    envs.close()
    expected = [taxi.action_mask(state) for state in rows["after_reset"].argmax(1)]
    np.testing.assert_equal(rows["action_mask"], np.array(expected, bool))


@pytest.mark.parametrize("task", TASKS)
def test_every_recipe_loads_and_task_has_default(task):
    loaded = {name: recipes.load_recipe(task, name) for name in recipes.list_recipes(task)}
    assert "kept" in loaded
    assert not any("like" in recipe.model_extra for recipe in loaded.values())


def test_autoreset_keeps_final_observation():
    envs = AutoresetEnvs(make_pendulum(0)[0], 2, slot=0)
    rows = np.stack([envs.step(np.zeros((2, 1), "f")) for _ in range(300)])
    envs.close()
    assert rows["truncated"][:, 0].tolist() == [False, False, True] * 100
    assert ((rows["observation"] != rows["after_reset"]).any(axis=2) == rows["truncated"]).all()
    assert len(np.unique(rows["after_reset"][rows["truncated"]], axis=0)) == 200


def test_held_out_score_alone_does_not_confirm_target():
    config, actor = make_pendulum(target_return=-0.01)
    assert not Evaluator(config).confirm_target(actor, held_out=make_episodes([0] * 8))


def test_episodes_with_metrics_survive_serialization():
    config = resolve_config("solo", {})
    expected = Evaluator(config).evaluate_held_out(make_actor(make_env(config, 1).spaces))
    assert "exposure_ratio" in expected.metrics
    np.testing.assert_equal(decode_episodes(encode_episodes(expected)), expected)


def test_metric_target_uses_the_scenarios_definition():
    config = resolve_config("solo", {})
    actor = make_actor(make_env(config, 1).spaces)
    held_out = make_episodes([0] * 8)._replace(
        success=np.ones(8), metrics={"exposure_ratio": np.zeros(8)}
    )
    assert not Evaluator(config).confirm_target(actor, held_out)


def test_confirmed_actor_stops_training():
    config, actor = make_pendulum(target_return=-100)
    assert InlineStoppingRule(config, slot=0).poll_result(lambda: actor) is actor


def test_evaluations_follow_worker_schedule():
    config, actor = make_pendulum(target_return=1)
    now, evaluation_times = 0.0, []

    def take_snapshot():
        nonlocal now
        evaluation_times.append(now)
        now += 1
        return actor

    stopping_rule = InlineStoppingRule(config, slot=0, clock=lambda: now)
    interval = 1 / config.evaluation.time_share
    for now in [7, 11.9, 12, 1000, 999.9 + interval, 1000 + interval]:  # noqa: B007
        assert stopping_rule.poll_result(take_snapshot) is None
    assert evaluation_times == [7, 12, 1000, 1000 + interval]


def test_bench_scores_a_saved_actor_with_the_librarys_evaluation(tmp_path):
    task = TASKS["CartPole-v1"]
    actor = make_actor(make_env(task.build_config(0), 1).spaces)
    (tmp_path / POLICY_FILE).write_bytes(actor.to_bytes())
    assert evaluate_peer(task, tmp_path, seed=0)["episodes"] == 100
