"""Recording from a user's loop, from a batched environment and from a Minari dataset."""

import json
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pettingzoo
import pytest

import ringspar
from ringspar.core.initial_conditions import SeedStream
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.errors import RingsparError
from ringspar.league.opponents import load_opponent
from ringspar.recordings.directory import load_recordings
from ringspar.recordings.slot_recorder import SlotRecorder
from ringspar.recordings.training_input import TrainingInput
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.recordings import record_episode

TICTACTOE = "classic/tictactoe_v3"


def record_tictactoe(directory, side):
    """player_1 wins with the first three squares."""
    env = pettingzoo.make("aec", "classic/tictactoe-v3")
    recorder, actions = ringspar.Recorder(directory, env, side), iter([0, 3, 1, 4, 2])
    env.reset()
    for agent in env.agent_iter():
        result, action = env.last(), next(actions, None)
        if agent == side:
            recorder.record_observation(*result)
            if action is not None:
                recorder.record_action(action)
        env.step(action)
    recorder.save_game()
    return directory


def record_slot(directory, scenario, settings, side_index):
    scenario, rng = load_scenario(resolve_config(scenario, settings)), np.random.default_rng(0)
    with closing(scenario.make_env(1)) as env:
        runner, agents = EpisodeRunner(env, {side_index: None}), env.sides[side_index]
        recorder, space = SlotRecorder(directory, env, side_index), scenario.spec.initial_conditions
        runner.enqueue_conditions(space.sample(1, seed=0, stream=SeedStream.EVALUATION))
        runner.start_episodes()
        while not runner.is_done:
            actions = agents.action_codec.sample_actions(rng, agents.action_masks)
            recorder.record_actions(actions)
            recorder.record_step(runner.step(actions))
        recorder.save_game()
        return runner.take_episodes()


def test_unfinished_episode_is_truncated_and_keeps_its_masks(tmp_path):
    results = record_episode(tmp_path, gymnasium.make("Taxi-v4"), max_steps=5)
    [recording] = load_recordings(tmp_path)
    [trajectory] = recording.trajectories
    observations, rewards, _, _, infos = zip(*results, strict=True)
    assert recording.spaces.has_separate_mask and not trajectory.terminated
    np.testing.assert_equal(trajectory.observations[1:].argmax(1), observations)
    np.testing.assert_equal(trajectory.rewards, rewards)
    np.testing.assert_equal(trajectory.masks[1:], [info["action_mask"] for info in infos])


def test_turn_based_reward_belongs_to_the_last_action(tmp_path):
    [recording] = load_recordings(record_tictactoe(tmp_path, "player_2"))
    [(_, masks, actions, rewards, terminated)] = recording.trajectories
    assert (actions.tolist(), rewards.tolist(), terminated) == ([[3], [4]], [0, -1], True)
    assert masks[:2].sum(1).tolist() == [8, 6]


def test_slot_recorder_records_one_side(tmp_path):
    episodes = record_slot(tmp_path, TICTACTOE, {}, 1)
    [recording] = load_recordings(tmp_path)
    [trajectory] = recording.trajectories
    assert recording.side == "player_2" and trajectory.terminated
    assert trajectory.rewards.sum() == -episodes.returns[0]


def test_misuse_is_refused(tmp_path):
    game = pettingzoo.make("aec", "classic/tictactoe-v3")
    for side, cause in {None: "needs a side: player_1, player_2", "x": "player_1"}.items():
        with pytest.raises(RingsparError, match=cause):
            ringspar.Recorder(tmp_path, game, side)
    recorder = ringspar.Recorder(tmp_path, game, "player_1")
    with pytest.raises(RingsparError, match="must follow a record_observation"):
        recorder.record_action(0)
    game.reset()
    game.step(0)
    observation = game.last()[0]
    with pytest.raises(RingsparError, match=r"agent must be one of \['player_1'\]"):
        recorder.record_observation(observation, agent="player_2")
    recorder.record_observation(observation)
    with pytest.raises(RingsparError, match="forbids the action 0"):
        recorder.record_action(0)
    recorder.record_observation(observation, terminated=True)
    with pytest.raises(RingsparError, match="call save_game"):
        recorder.record_observation(observation)
    assert recorder.save_game() is None and not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("side", "main_side", "opponents"),
    [
        ("player_2", None, ("random", "imitation")),
        ("player_1", None, ("random",)),
        ("player_1", "player_2", ("random", "imitation")),
    ],
)
def test_only_an_opposing_side_is_imitated(tmp_path, caplog, side, main_side, opponents):
    settings = {"league": {"main_side": main_side, "opponents": ["random"]}}
    recordings = TrainingInput(record_tictactoe(tmp_path, side), TICTACTOE, settings)
    config = resolve_config(TICTACTOE, recordings.apply_settings(TICTACTOE, settings))
    assert config.league.opponents == opponents and config.recordings.sha256
    assert ("only demonstrations" in caplog.text) == (len(opponents) == 1)


def test_built_in_defence_becomes_a_side_that_the_imitation_plays(tmp_path, caplog):
    record_slot(
        tmp_path, "pair", {"league.opponents": ["random"], "game.start_range": [1e5, 1e5]}, 1
    )
    recordings = TrainingInput(tmp_path, "pair", {})
    settings = recordings.apply_settings("pair", {})
    sides = load_scenario(resolve_config("pair", settings)).spec.sides
    [policies] = recordings.fit_imitations("pair", settings).values()
    assert list(load_opponent("imitation", sides, policies)) == ["defence"]
    assert "the only opponent" in caplog.text


def test_recordings_of_another_game_are_refused(tmp_path):
    record_tictactoe(tmp_path / "named", "player_1")
    record_episode(tmp_path / "unnamed", gymnasium.make("Pendulum-v1"))
    cause = r"do not fit side player_1: expected .* shape \(7,\), got .* \(9,\)"
    with pytest.raises(RingsparError, match=cause):
        TrainingInput(tmp_path / "named", "classic/connect_four_v3", {})
    with pytest.raises(RingsparError, match="player_1"):
        TrainingInput(tmp_path / "named", "Pendulum-v1", {})
    with pytest.raises(RingsparError, match="do not fit the environment"):
        TrainingInput(tmp_path / "unnamed", "solo", {})


@pytest.fixture
def minari_directory(tmp_path):
    """Two episodes of Blackjack, whose observation is a Tuple."""
    pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    env = gymnasium.make("Blackjack-v1")
    storage = MinariStorage.new(tmp_path / "data", env.observation_space, env.action_space)
    steps = {"observations": ([12, 15, 15], [3, 3, 3], [0, 0, 0]), "actions": [1, 0]}
    steps |= {"rewards": [0, 1], "truncations": [False, False]}
    storage.update_episodes(
        [EpisodeBuffer(**steps, terminations=[False, flag]) for flag in (True, False)]
    )
    return tmp_path


def test_minari_dataset_is_read(minari_directory):
    [recording] = load_recordings(minari_directory)
    first, second = recording.trajectories
    assert (recording.game_count, first.terminated, second.terminated) == (2, True, False)
    assert first.observations[:, :32].argmax(1).tolist() == [12, 15, 15]
    assert (first.actions.tolist(), first.rewards.tolist()) == ([[1], [0]], [0, 1])


def test_minari_dataset_cannot_name_code_to_run(minari_directory):
    path = minari_directory / "data/metadata.json"
    metadata = json.loads(path.read_text())
    path.write_text(json.dumps(metadata | {"data_format": "arrow"}))
    with pytest.raises(RingsparError, match="data_format must be 'hdf5'"):
        load_recordings(minari_directory)
    del metadata["action_space"]
    path.write_text(json.dumps(metadata | {"env_spec": gymnasium.spec("Pendulum-v1").to_json()}))
    with pytest.raises(RingsparError, match="must have observation_space and action_space"):
        load_recordings(minari_directory)


def test_minari_errors_are_one_line(minari_directory, monkeypatch):
    (minari_directory / "data/main_data.hdf5").write_bytes(b"damaged")
    with pytest.raises(RingsparError, match="cannot read the Minari dataset"):
        load_recordings(minari_directory)
    monkeypatch.setitem(sys.modules, "minari.dataset.minari_storage", None)
    with pytest.raises(RingsparError, match="requires the minari extra"):
        load_recordings(minari_directory)
