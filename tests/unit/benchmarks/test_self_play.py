import time
from collections import Counter

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test

from benchmarks.self_play.best_response import compute_probabilities
from benchmarks.self_play.games import Goofspiel
from benchmarks.self_play.matches import GAMES, compute_advantages
from benchmarks.self_play.results import compute_once, format_mean_interval
from tests.support.policies import make_policy_for_spaces


def make_agent_policy(env, agent, seed=0):
    spaces = env.observation_space(agent), env.action_space(agent)
    return make_policy_for_spaces(*spaces, seed=seed, is_stochastic=True)


def test_exact_probabilities_match_the_sampled_actions():
    env = Goofspiel()
    env.reset(seed=0)
    observation = env.step({"player_0": 1, "player_1": 2})[0]["player_0"]
    policy = make_agent_policy(env, "player_0")
    episode = policy.start_episode(0)
    counts = Counter(int(episode.act(observation)) for _ in range(2000))
    expected = compute_probabilities(policy, observation)
    assert expected[1] == 0
    assert [counts[action] / 2000 for action in range(4)] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("game", GAMES.values(), ids=GAMES)
def test_advantages_are_antisymmetric(game):
    env = game.create_env()
    first, second = (
        {side: make_agent_policy(env, agents[0], seed) for side, agents in game.sides.items()}
        for seed in (0, 1)
    )
    advantages = compute_advantages(game, first, second, 6)
    assert any(advantages)
    assert compute_advantages(game, second, first, 6) == pytest.approx(-np.array(advantages))


def test_a_stored_result_is_reused(tmp_path):
    assert compute_once(tmp_path / "result.json", lambda: [1, 2, 3]) == [1, 2, 3]
    assert format_mean_interval(compute_once(tmp_path / "result.json", list)) == "+2.00 ± 2.48"


def test_random_slime_play_has_the_published_score():
    pytest.importorskip("slime_volleyball")
    from benchmarks.self_play.slime import SlimeVolleyball, play_against_expert

    parallel_api_test(SlimeVolleyball(), num_cycles=100)
    rng = np.random.default_rng(0)
    scores = play_against_expert(lambda indices, _: rng.integers(0, 2, (len(indices), 3)), 20, 0)
    assert np.mean(scores) == pytest.approx(-4.866, abs=0.25)


@pytest.mark.parametrize("game_name", GAMES)
def test_the_converted_ppo_actor_has_the_same_probabilities(game_name):
    pytest.importorskip("sb3_contrib")
    from benchmarks.self_play.ppo import convert_actor, create_model
    from benchmarks.self_play.ppo_envs import create_side_env
    from benchmarks.self_play.ppo_recipes import load_recipe

    game = GAMES[game_name]
    side, [agent] = list(game.sides.items())[1]
    recipe = load_recipe(game_name, "kept")
    env = create_side_env(game, side, recipe.games, 0)
    model = create_model(env, recipe, 0, time.monotonic() + 60)
    model.policy.action_net.weight.data *= 100
    policy = convert_actor(model, env)
    space = game.create_env().observation_space(agent)
    space.seed(0)
    observation = space.sample()
    if isinstance(observation, dict):
        observation["action_mask"][:] = 1
    inputs, _ = model.policy.obs_to_tensor(policy.codec.flatten_observations(observation))
    expected = model.policy.get_distribution(inputs).distribution.probs[0].tolist()
    assert compute_probabilities(policy, observation) == pytest.approx(expected, abs=1e-4)
