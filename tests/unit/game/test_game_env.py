import json
from operator import itemgetter

import numpy as np
import pytest

from ringspar.core.initial_conditions import SeedStream
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.game import replays
from ringspar.game.config import MAX_AIRCRAFT, GameConfig
from ringspar.game.env import GameEnv
from ringspar.game.initial_conditions import build_initial_condition_space
from ringspar.game.spaces import AIRCRAFT_FEATURES, TEAM_FEATURES, get_game_spaces
from tests.support.game import (
    CRUISE,
    DIVE,
    RELEASE,
    list_replays,
    make_aircraft,
    make_conditions,
    make_erratic_policy,
    release_and_dive,
    run_script,
)

PAIR = GameConfig(aircraft=2, decoys=1, release_range=60_000, weapon_speed=2000)


def sample_training_conditions(config, count):
    space = build_initial_condition_space(config)
    probabilities = np.full(len(space.regions), 1 / len(space.regions))
    return space.sample(
        count, seed=1, stream=SeedStream.TRAINING, region_probabilities=probabilities
    )


def to_sorted_rows(episodes):
    """Rows in an order that does not depend on when each episode ended."""
    return np.column_stack([*episodes[1:-1], *episodes.metrics.values()])[
        episodes.returns.argsort()
    ]


@pytest.mark.parametrize("config", [GameConfig(), PAIR, GameConfig(aircraft=MAX_AIRCRAFT)])
def test_episodes_are_independent_of_slot_and_batch_size(config):
    policy, conditions = (
        make_erratic_policy(config, get_game_spaces(config)),
        sample_training_conditions(config, 24),
    )
    serial, batched = (
        EvaluationJob(policy, GameEnv(config, size), conditions).run() for size in (1, 7)
    )
    assert serial.size == 24
    np.testing.assert_array_equal(to_sorted_rows(serial), to_sorted_rows(batched))


def test_replays_match_evaluation_in_input_order(monkeypatch):
    monkeypatch.setattr(replays, "_HISTORY_BYTES", 2**23)  # several batches, the last one short
    policy, conditions = (
        make_erratic_policy(PAIR, get_game_spaces(PAIR)),
        sample_training_conditions(PAIR, 101),
    )
    recorded = list_replays(policy, PAIR, conditions)
    assert [replay["seed"] for replay in recorded] == conditions.seeds.tolist()
    assert [list(replay["start"].values()) for replay in recorded] == conditions.parameters.tolist()
    kinds = {event["kind"] for replay in recorded for event in replay["events"]}
    assert kinds == {"hold", "release", "launch", "lock", "void", "decoy", "hit", "ship_hit"}
    replay_rows = [
        (
            replay["return"],
            replay["outcome"] == "success",
            replay["exposure_ratio"],
            replay["drawn_fire"],
        )
        for replay in sorted(recorded, key=itemgetter("return"))
    ]
    evaluation_rows = to_sorted_rows(EvaluationJob(policy, GameEnv(PAIR, 16), conditions).run())
    np.testing.assert_array_equal(
        np.array(replay_rows, dtype=float), evaluation_rows[:, [0, 2, 4, 5]]
    )


def test_replay_is_json_with_entry_per_tick():
    team = make_aircraft(80_000, 2500, bearing=1), make_aircraft(81_000, 50)
    replay = run_script(lambda t: release_and_dive(t) * 2, *team, ticks_per_decision=3)
    assert json.loads(json.dumps(replay, allow_nan=False)) == replay
    assert (replay["format"], replay["outcome"]) == (1, "success")
    tick_count = len(replay["ships"][0]["position"])
    for craft in replay["aircraft"]:
        assert np.shape(craft["position"]) == np.shape(craft["velocity"]) == (tick_count, 3)
        assert len(craft["detected"]) == tick_count
        assert np.float32(craft["position"]).tolist() == craft["position"]
    assert replay["aircraft"][1]["position"][0] == [81_000, 50, 0]
    assert {"t": 6, "kind": "release", "aircraft": 0, "ship": 0} in replay["events"]
    assert replay["events"] == sorted(replay["events"], key=lambda event: event["t"])


def test_idle_slot_keeps_last_observation():
    config = GameConfig(time_limit=1)
    env = GameEnv(config, 2)
    env.reset(np.array([1]), make_conditions(config, make_aircraft(150_000, 500)))
    actions = np.float32([CRUISE] * 2)
    assert env.step(actions).acted.tolist() == [False, True]
    last_observations = env.observations.copy()
    assert not np.any(env.step(actions)[:4])
    np.testing.assert_array_equal(env.observations, last_observations)


def get_features_after(config, initial_state, commands):
    env = GameEnv(config, 1)
    env.reset(np.arange(1), make_conditions(config, initial_state))
    for command in commands:
        env.step(np.float32([command]))
    return dict(zip(TEAM_FEATURES + AIRCRAFT_FEATURES, env.observations[0].tolist(), strict=True))


def test_observations_are_invariant_to_bearing():
    commands = [(0.3, 0.5, -0.4, 1, 1)] * 4
    from_north, rotated = (
        get_features_after(
            GameConfig(), make_aircraft(80_000, 2500, heading=0.2, bearing=bearing), commands
        )
        for bearing in (0, 2.1)
    )
    assert rotated == pytest.approx(from_north, abs=1e-4)


def test_feature_values_match_feature_names():
    config = GameConfig(ticks_per_decision=1, decoys=3)
    features = get_features_after(
        config, make_aircraft(80_000, 2500, speed=280), [RELEASE] * 5 + [DIVE] * 2
    )
    life_cycle = np.hypot(80, 2.5)
    expected = {
        "weapon_on_course": 1,
        "launch_wait": 4 / 5,
        "inward_speed": 0.8,
        "climb_rate": -30 / 350,
        "sideways_speed": 0,
        "up_acceleration": -0.5,
        "range_margin": (90_000 - np.hypot(80_000 - 7 * 280, 2495)) / 50_000,
        "time_detected": 8 / life_cycle,
        "survival_rate": 3 / 2 / 2,
        "hold": 0,
        "approach": 1,
        "detected": 1,
        "fire": 1,
        "back": 0,
    }
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_reward_is_symmetric_in_aircraft():
    team = make_aircraft(60_000, 2500), make_aircraft(59_000, 1500)

    def get_actions(t):
        return release_and_dive(t), CRUISE if t < 9 else DIVE

    original = run_script(lambda t: sum(get_actions(t), ()), *team)
    swapped = run_script(lambda t: sum(get_actions(t)[::-1], ()), *team[::-1])
    assert original["outcome"] == "success"
    assert original["return"] == pytest.approx(swapped["return"])


def test_unshaped_return_is_terminal_reward_minus_detection_penalty():
    reward = {"win": 5, "loss": 2, "detected": 0.1, "approach": 0, "aim": 0, "release": 0}
    settings = {"reward": reward | {"escape": 0}, "ticks_per_decision": 3}
    success = run_script(release_and_dive, make_aircraft(80_000, 2500), **settings)
    failure = run_script(lambda _: CRUISE, make_aircraft(40_500, 3000), **settings)
    assert success["return"] == pytest.approx(5 - 0.1 * sum(success["aircraft"][0]["detected"][1:]))
    assert failure["return"] == pytest.approx(-2 - 0.1 * 42)


def test_wrong_array_shapes_are_rejected():
    env = GameEnv(PAIR, 2)
    with pytest.raises(RingsparError, match=r"actions must have shape \(2, 10\), got \(2, 5\)"):
        env.step(np.zeros((2, 5), np.float32))
    with pytest.raises(RingsparError, match="parameters must have shape"):
        env.reset(np.arange(2), sample_training_conditions(GameConfig(), 2))
