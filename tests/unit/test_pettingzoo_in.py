"""PettingZoo games as batched environments, compared with PettingZoo's own loops."""

import zlib
from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.codec import ObservationCodec
from ringspar.core.episodes import Ending, compute_score
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.pettingzoo.drivers import CycleDriver, ParallelDriver, TurnDriver
from ringspar.envs.pettingzoo.sides import group_agents
from ringspar.errors import RingsparError
from tests.support import toy_games
from tests.support.game_episodes import TOYS, create_conditions, make_game_env, play_episodes


class Recording:
    """One episode. Its actions depend only on the seed, the agent and the agent's move count."""

    def __init__(self, seed):
        self.seed, self.transitions, self.returns = seed, defaultdict(list), defaultdict(float)

    def select_action(self, agent, row, mask):
        choices, moves = np.flatnonzero(mask), self.transitions[agent]
        action = choices[zlib.crc32(f"{self.seed} {agent} {len(moves)}".encode()) % len(choices)]
        moves.append([row.tolist(), action])
        return action

    def complete_transition(self, agent, reward, row, terminated, truncated):
        if (moves := self.transitions.get(agent)) and len(moves[-1]) == 2:
            flags = bool(terminated), bool(truncated and not terminated)
            moves[-1] += [np.float32(reward), row.tolist(), *flags]


def record_adapter(env, seeds):
    recordings, sides = [Recording(seed) for seed in seeds], env.sides
    env.reset(np.arange(env.size), create_conditions(seeds))
    is_running = np.ones(env.size, bool)
    while is_running.any():
        actions = [np.zeros((len(side.observations), 1), np.float32) for side in sides]
        for side, side_actions in zip(sides, actions, strict=True):
            for row in np.flatnonzero(side.needs_action):
                side_actions[row] = recordings[row // side.agent_count].select_action(
                    side.get_agent_id(row), side.observations[row], side.action_masks[row]
                )
        env.send_other_sides(actions[1:])
        step = env.step(actions[0])
        assert not step.faults
        assert (step.by_slot.acted == is_running).all()
        is_running &= ~step.by_slot.ended
        for side, own in zip(sides, (step, *step.other_sides), strict=True):
            assert not (own.ended | (own.rewards != 0))[~own.acted].any()
            for row in np.flatnonzero(own.acted):
                result = own.rewards[row], side.observations[row], own.terminated[row]
                recordings[row // side.agent_count].complete_transition(
                    side.get_agent_id(row), *result, own.truncated[row]
                )
            for recording, reward in zip(recordings, own.by_slot.rewards, strict=True):
                recording.returns[side.name] += float(reward)
    return recordings


def record_direct_loop(game, env, seed):
    """`env` only provides the grouping and the flattening."""
    recording = Recording(seed)
    sides = {side.get_agent_id(i): side for side in env.sides for i in range(side.agent_count)}

    def receive_update(agent, observation, reward, terminated, truncated, info):
        side = sides[agent]
        row = ObservationCodec(side.spaces).flatten_observations(observation)
        recording.complete_transition(agent, reward, row, terminated, truncated)
        recording.returns[side.name] += reward / side.agent_count
        if terminated or truncated:
            return None
        source = info if "action_mask" in info or not isinstance(observation, dict) else observation
        mask = source.get("action_mask", np.ones(game.action_space(agent).n))
        return recording.select_action(agent, row, mask)

    if isinstance(game, pettingzoo.AECEnv):
        game.reset(seed=seed)
        for agent in game.agent_iter():
            game.step(receive_update(agent, *game.last()))
        return recording
    observations, infos = game.reset(seed=seed)
    actions = {
        a: receive_update(a, observations[a], 0, False, False, infos[a]) for a in game.agents
    }
    while game.agents:
        result = game.step({agent: actions[agent] for agent in game.agents})
        actions = {a: receive_update(a, *(part[a] for part in result)) for a in result[0]}
    return recording


def assert_matches_direct_loop(env, game, seeds):
    for actual in record_adapter(env, seeds):
        expected = record_direct_loop(game, env, actual.seed)
        assert actual.transitions == expected.transitions
        for side in env.sides:
            assert actual.returns[side.name] == pytest.approx(expected.returns[side.name], abs=1e-4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    name=st.sampled_from(["Brawl", "TurnBrawl"]),
    kwargs=st.fixed_dictionaries({"length": st.integers(1, 10), "has_info_mask": st.booleans()}),
    grouping=st.sampled_from(
        [{}, {"league__main_side": "blue"}, {"sides": {"all": list(toy_games.AGENTS)}}]
    ),
    seeds=st.lists(st.integers(0, 2**31), min_size=3, max_size=3),
)
def test_agents_that_die_and_join_match_a_direct_loop(name, kwargs, grouping, seeds):
    with make_game_env(f"{TOYS}:{name}", 3, env__kwargs=kwargs, **grouping) as env:
        for _ in range(2):  # the second pass reuses the instances
            assert_matches_direct_loop(env, getattr(toy_games, name)(**kwargs), seeds)
        assert not env.collect_deviations()


@pytest.mark.parametrize(
    ("name", "kind", "kwargs", "driver_type"),
    [
        ("classic/tictactoe_v3", "aec", {}, TurnDriver),
        ("classic/connect_four-v3", "aec", {}, TurnDriver),
        ("classic/rps_v2", "parallel", {"max_cycles": 4}, CycleDriver),
        ("mpe2:mpe/simple_tag_v4", "parallel", {"max_cycles": 4}, CycleDriver),
        ("mpe2:mpe/simple_speaker_listener_v4", "parallel", {"max_cycles": 4}, CycleDriver),
    ],
)
def test_registered_game_matches_a_direct_loop(name, kind, kwargs, driver_type):
    with make_game_env(name, env__kwargs=kwargs) as env:
        game = pettingzoo.make(kind, name.rpartition(":")[2], **kwargs)
        driver = env.list_drivers()[0]
        assert (type(driver), driver.game) == (driver_type, driver.game.unwrapped)

        @settings(max_examples=5, deadline=None, derandomize=True)
        @given(st.lists(st.integers(0, 2**31), min_size=2, max_size=2))
        def compare_episodes(seeds):
            assert_matches_direct_loop(env, game, seeds)

        compare_episodes()
        assert not env.collect_deviations()


def test_conversion_of_a_parallel_game_is_removed(monkeypatch):
    game_type = type("Game", (toy_games.Brawl,), {"metadata": {}, "render_mode": None})
    make_game = lambda: pettingzoo.utils.parallel_to_aec(game_type())  # noqa: E731
    monkeypatch.setattr(toy_games, "make_converted", make_game, raising=False)
    with make_game_env(f"{TOYS}:make_converted") as env:
        assert type(env.list_drivers()[0]) is ParallelDriver


@pytest.mark.parametrize("name", ["Brawl", "TurnBrawl"])
def test_time_limit_truncates_every_agent_with_its_rewards(name):
    kwargs = {"length": 100, "death_rate": 0}
    with make_game_env(f"{TOYS}:{name}", 4, env__kwargs=kwargs, env__max_episode_steps=5) as env:
        assert_matches_direct_loop(env, getattr(toy_games, name)(length=5, death_rate=0), range(4))
        episodes, _ = play_episodes(env, range(4))
    assert set(episodes.lengths) == {5} and set(episodes.endings) == {Ending.COMPLETE}


def test_default_time_limit_is_reported(monkeypatch):
    monkeypatch.setattr("ringspar.envs.factory.DEFAULT_TIME_LIMIT", 3)
    with make_game_env(f"{TOYS}:TurnBrawl", env__kwargs={"death_rate": 0}) as env:
        assert set(play_episodes(env, range(4))[0].endings) == {Ending.DEFAULT_TIME_LIMIT}


@pytest.mark.parametrize("seed", range(6))
def test_each_agent_repeats_its_action_until_it_is_masked(seed):
    game, expected, held, repeat_count = toy_games.Brawl(length=12), Recording(seed), {}, 3
    with make_game_env(
        f"{TOYS}:Brawl", 1, env__action_repeat=repeat_count, env__kwargs={"length": 12}
    ) as env:
        [actual], codec = record_adapter(env, [seed]), ObservationCodec(env.spaces)
        assert {side.spaces.action_repeat for side in env.sides} == {repeat_count}
    observations, _ = game.reset(seed=seed)
    while game.agents:
        for agent in (agent for agent in game.agents if agent not in held):
            row = codec.flatten_observations(observations[agent])
            held[agent] = expected.select_action(agent, row, game.masks[agent]), []
        actions = {agent: action for agent, (action, _) in held.items()}
        observations, rewards, terminations, truncations, _ = game.step(actions)
        for agent, (action, received) in list(held.items()):
            received.append(rewards[agent])
            is_over = agent not in game.agents or len(received) == repeat_count
            if is_over or not game.masks[agent][action]:
                row = codec.flatten_observations(observations[agent])
                flags = terminations[agent], truncations[agent]
                expected.complete_transition(agent, sum(held.pop(agent)[1]), row, *flags)
    assert actual.transitions == expected.transitions


def test_reset_receives_options_and_masks_are_detected_by_side():
    with make_game_env(f"{TOYS}:Payoffs", 1, env__options={"level": [0, 1]}) as env:
        env.reset(np.array([0]), InitialConditions(np.array([0]), np.array([[0.5]]), np.array([0])))
        assert [side.observations.tolist() for side in env.sides] == [[[0.5]]] * 2
        assert [side.spaces.has_separate_mask for side in env.sides] == [False, True]
        assert [side.action_masks.tolist() for side in env.sides] == [[[1, 1]], [[1, 0]]]


@pytest.mark.parametrize(
    ("kwargs", "success_rate", "metrics"),
    [
        ({"payoffs": [[1, -1], [1, -1], [0, 0], [-2, 2]]}, 0.5, {"draw": 0.25, "loss": 0.25}),
        ({"payoffs": [[1, 1, -2], [2, -1, -1]], "agents": [*"abc"]}, 0.5, {"draw": 0.5, "loss": 0}),
        ({"payoffs": [[1, -1], [0, 0], [1, -1], [3, 3]]}, None, {}),
        ({"payoffs": [[0, 0]]}, None, {"draw": 1, "loss": 0}),
        ({"fault": "truncation"}, None, {}),
        ({"info": {"is_success": False, "metrics": {"fuel": 2}}}, 0, {"fuel": 2}),
        ({"payoffs": [[2, 2]], "info": {"is_success": True}}, 1, {}),
    ],
)
def test_success_is_reported_or_derived_from_zero_sum_returns(kwargs, success_rate, metrics):
    with make_game_env(f"{TOYS}:Payoffs", 1, env__kwargs=kwargs) as env:
        score = compute_score(play_episodes(env, range(4))[0])
    assert score.success_rate == success_rate
    assert {name: value for name, value in score.metrics.items() if "/" not in name} == metrics


def test_main_side_is_scored():
    with make_game_env(f"{TOYS}:Payoffs", league__main_side="b") as env:
        score = compute_score(play_episodes(env, range(2))[0])
    assert (score.mean_return, score.success_rate) == (-1, 0)
    assert score.metrics == {"return/a": 1, "draw": 0, "loss": 1}


def test_allies_score_their_mean_return_and_have_no_success_rate():
    kwargs, sides = {"payoffs": [[1, -1], [2, 4]]}, {"Crew": ["a", "b"]}
    with make_game_env(f"{TOYS}:Payoffs", env__kwargs=kwargs, sides=sides) as env:
        assert (env.name, env.agent_count, env.other_sides) == ("Crew", 2, ())
        episodes, _ = play_episodes(env, range(2))
    assert episodes.returns.tolist() == [0, 3] and np.isnan(episodes.success).all()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("exception", "in step, ValueError: diverged (toy_games.py:"),
        ("hang", "it hung for longer than env.step_timeout_seconds"),
        ("nan_observation", "for a, expected observation to be finite"),
        ("nan_reward", "expected the reward to be finite"),
        ("shape", "for a, expected observation to have shape (1,), got (2,)"),
        ("unknown_agent", "expected the agent 'c' to be in possible_agents"),
        ("scalar_flag", "expected terminations to be a dict by agent"),
        ("empty_mask", "in reset, for b, expected action_mask to allow at least one choice"),
    ],
)
def test_fault_loses_only_its_episode(fault, message):
    timeout = 0.2 if fault == "hang" else 30
    with make_game_env(
        f"{TOYS}:Payoffs", env__kwargs={"fault": fault}, env__step_timeout_seconds=timeout
    ) as env:
        episodes, [cause] = play_episodes(env, range(5))
        assert all(np.isfinite(side.observations).all() for side in env.sides)
    assert message in cause
    assert episodes.endings.tolist() == [0, Ending.FAULTED, 0, 0, 0]
    assert episodes.returns.tolist() == [1, 0, 1, 1, 1]


def test_persistent_fault_ends_the_run():
    with (
        make_game_env(f"{TOYS}:KeepsFinishedAgents") as env,
        pytest.raises(RingsparError, match=r"keeps failing: .*call self\._was_dead_step"),
    ):
        play_episodes(env, range(50))


@pytest.mark.parametrize(
    ("agents", "expected"),
    [
        (["red_0", "blue_0", "red_10"], {"red": ["red_0", "red_10"], "blue": ["blue_0"]}),
        (["player_1", "player_2"], {"player_1": ["player_1"], "player_2": ["player_2"]}),
        ([0, 1], {"0": [0], "1": [1]}),
        (["a_1_b", "_1", "a_1_2"], {"a_1_b": ["a_1_b"], "_1": ["_1"], "a_1": ["a_1_2"]}),
    ],
)
def test_agents_are_grouped_by_name(agents, expected):
    assert group_agents(agents, {}) == expected


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("Payoffs", {"sides": {"x": ["a", "z"]}}, "sides.x: unknown agent 'z'; expected a, b"),
        ("Payoffs", {"sides": {"x": ["a"]}}, "lists 'b' 0 times"),
        ("Payoffs", {"sides": {"x": ["a", "b"], "y": ["b"]}}, "lists 'b' 2 times"),
        ("Payoffs", {"sides": {"x": ["a", "b"], "y": []}}, "sides.y must list at least one agent"),
        ("Payoffs", {"sides": {"x" * 49: ["a", "b"]}}, "must be 1 to 48 printable characters"),
        ("Payoffs", {"league__main_side": "c"}, "league.main_side: unknown side 'c'; expected a"),
        ("Payoffs", {"sides": {"x": ["a", "b"]}, "league__symmetric": True}, "needs opponents"),
        ("Payoffs", {"env__kwargs": {"agents": ["wide_0", "wide_1", "b"]}}, "need equal spaces"),
        ("Payoffs", {"env__kwargs": {"agents": [f"p_{i}" for i in range(17)]}}, "at most 16 sides"),
        ("Payoffs", {"env__kwargs": {"agents": []}}, "list every agent in possible_agents"),
        ("Payoffs", {"env__kwargs": {"agents": [1, "1"]}}, "must have distinct names"),
        ("Payoffs", {"env__kwargs": {"speed": 1}}, "unexpected keyword argument 'speed'"),
        ("TurnBrawl", {"env__action_repeat": 2}, "env.action_repeat applies to a parallel game"),
    ],
)
def test_invalid_setting_is_one_line(name, overrides, message):
    with pytest.raises(RingsparError, match=message) as raised:
        make_game_env(f"{TOYS}:{name}", **overrides)
    assert "\n" not in str(raised.value)
