"""The defence as a side: its decisions, observations, rewards and configuration."""

from dataclasses import replace

import numpy as np
import pytest

from ringspar.core.initial_conditions import BUILT_IN_OPPONENT, DEFAULT_OPPONENT, SeedStream
from ringspar.envs.episode_runner import EpisodeRunner
from ringspar.envs.players import Player, RandomPlayer
from ringspar.errors import RingsparError
from ringspar.evaluation.job import EvaluationJob
from ringspar.game import doctrine as units
from ringspar.game.doctrine import MAX_DOCTRINE, MIN_DOCTRINE, NEAREST_FIRST, Doctrine
from ringspar.game.env import GameEnv
from ringspar.game.spaces import (
    FIRST_TARGET_CHOICE,
    FORMATION_FEATURES,
    HOLD_CHOICE,
    TRACK_FEATURES,
    WAIT_CHOICE,
)
from ringspar.game.two_sided_env import TwoSidedEnv
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from ringspar.scenarios.sides import describe_sides
from tests.support.game import (
    RELEASE,
    make_aircraft,
    make_conditions,
    make_erratic_policy,
    make_scripted_policy,
)

PRESETS = "solo", "pair", "fleet"
BOTH_TRAINED = {"trained_sides": ["aircraft", "defence"]}
DEFENCE_TRAINED = {"main_side": "defence", "trained_sides": ["defence"]}
RANDOM_DOCTRINES = [
    Doctrine.from_row(np.random.default_rng(seed).uniform(MIN_DOCTRINE, MAX_DOCTRINE))
    for seed in range(2)
]


def create_scenario(preset, league={}, **game):  # noqa: B006
    settings = {"league": {"enabled": False} | league, "game": game}
    return load_scenario(resolve_config(preset, settings | {"target": {"exposure_ratio": None}}))


def sample_conditions(scenario, count=24):
    space = scenario.spec.initial_conditions
    probabilities = np.full(len(space.regions), 1 / len(space.regions))
    return space.sample(
        count, seed=0, stream=SeedStream.TRAINING, region_probabilities=probabilities
    )


def create_erratic_policy(scenario):
    return make_erratic_policy(scenario.config.game, GameEnv(scenario.config.game, 1).spaces)


def create_straight_policy(scenario):
    """Every aircraft flies straight, and releases when it can."""
    commands = np.tile(
        np.float32(RELEASE), GameEnv(scenario.config.game, 1).spaces.action_size // 5
    )
    return make_scripted_policy(lambda rows: np.tile(commands, (len(rows), 1)))


def create_strategy(compute_actions):
    class ScriptedPlayer(Player):
        def write_actions(self, is_acting, actions, rng):
            actions[is_acting] = compute_actions(self.agents.observations[is_acting])

    return ScriptedPlayer


def get_track_features(rows):
    """By name, as [row, slot]."""
    tracks = rows[:, len(FORMATION_FEATURES) :].reshape(len(rows), -1, len(TRACK_FEATURES))
    return dict(zip(TRACK_FEATURES, np.float64(tracks).transpose(2, 0, 1), strict=True))


def create_doctrine_script(doctrine, game, hold_choice=HOLD_CHOICE):
    """The doctrine, computed from a ship's observation alone."""

    def compute_choices(rows):
        features = get_track_features(rows)
        extra_range, altitude, seconds, interceptors = (
            features[name] / np.sqrt(1 - features[name].clip(-0.9999999, 0.9999999) ** 2)
            for name in ("extra_range", "altitude", "time_detected", "interceptors")
        )
        priorities = (
            doctrine.by_range * extra_range
            + doctrine.by_altitude * 2 * altitude
            + doctrine.by_closing * features["closing_speed"] * game.max_speed / units.CLOSING_UNIT
            + doctrine.by_time * seconds
            + doctrine.by_shots * interceptors
        )
        is_allowed = (
            (features["detected"] > 0)
            & (np.rint(seconds * units.TIME_UNIT) >= doctrine.hold_seconds)
            & (2 * altitude * units.ALTITUDE_UNIT >= doctrine.hold_altitude)
            & (np.rint(interceptors * units.SHOTS_UNIT) * doctrine.restraint < 1)
        )
        choices = FIRST_TARGET_CHOICE + np.where(is_allowed, priorities, -np.inf).argmax(axis=1)
        return np.float32(np.where(is_allowed.any(axis=1), choices, hold_choice))[:, np.newaxis]

    return compute_choices


def list_replays(scenario, policy, conditions, *opponents):
    replays = []
    scenario.record_replays(policy, conditions, replays.append, *opponents)
    return replays


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("doctrine", [NEAREST_FIRST, Doctrine(restraint=1), *RANDOM_DOCTRINES])
def test_a_script_on_the_observations_reproduces_a_doctrine(preset, doctrine):
    one_sided = create_scenario(preset, doctrine=doctrine.model_dump())
    two_sided = create_scenario(preset, {"opponents": ["random"]})
    policy, conditions = create_erratic_policy(one_sided), sample_conditions(one_sided, 12)
    strategy = create_strategy(create_doctrine_script(doctrine, one_sided.config.game))
    expected = list_replays(one_sided, policy, conditions)
    actual = list_replays(two_sided, policy, conditions, {DEFAULT_OPPONENT: {"defence": strategy}})
    assert any(event["kind"] == "launch" for replay in expected for event in replay["events"])
    assert actual == expected


def test_waiting_reproduces_restraint_in_fewer_decisions():
    doctrine = Doctrine(restraint=1)
    one_sided = create_scenario("fleet", doctrine=doctrine.model_dump())
    two_sided, game = create_scenario("fleet", DEFENCE_TRAINED), one_sided.config.game
    aircraft, conditions = create_erratic_policy(one_sided), sample_conditions(one_sided, 8)
    expected = [replay["events"] for replay in list_replays(one_sided, aircraft, conditions)]
    opponents = {DEFAULT_OPPONENT: {"aircraft": create_strategy(aircraft.compute_unit_actions)}}
    decision_counts = {}
    for choice in (HOLD_CHOICE, WAIT_CHOICE):
        policy, replays = make_scripted_policy(create_doctrine_script(doctrine, game, choice)), []
        episodes = two_sided.record_replays(policy, conditions, replays.append, opponents)
        assert [replay["events"] for replay in replays] == expected
        decision_counts[choice] = episodes.lengths.sum()
    assert decision_counts[WAIT_CHOICE] < decision_counts[HOLD_CHOICE] / 2


@pytest.mark.parametrize("preset", PRESETS)
def test_built_in_slots_use_the_doctrine_of_their_initial_conditions(preset):
    one_sided = create_scenario(preset, {"enabled": True})
    two_sided = create_scenario(preset, {"enabled": True} | BOTH_TRAINED)
    policy, conditions = create_straight_policy(one_sided), sample_conditions(one_sided)
    expected = EvaluationJob(policy, one_sided.make_env(8), conditions).run()
    matchups = np.zeros((len(conditions), 2), np.int64)
    matchups[::2, 0] = BUILT_IN_OPPONENT
    opponents = {DEFAULT_OPPONENT: {"defence": create_strategy(lambda rows: 0)}}
    env, conditions = two_sided.make_env(8), replace(conditions, matchups=matchups)
    actual = EvaluationJob(policy, env, conditions, opponents).run()
    np.testing.assert_array_equal(actual.returns[::2], expected.returns[::2])
    np.testing.assert_array_equal(actual.lengths[::2], expected.lengths[::2])
    assert (actual.returns[1::2] != expected.returns[1::2]).any()


@pytest.mark.parametrize("preset", PRESETS)
def test_the_defence_succeeds_where_the_aircraft_fail(preset):
    easy_rules = {"detection_range": 1000, "time_limit": 60}  # so that a release can succeed
    one_sided = create_scenario(preset, **easy_rules)
    two_sided = create_scenario(preset, DEFENCE_TRAINED, **easy_rules)
    config, conditions = one_sided.config, sample_conditions(one_sided, 64)
    policy = create_straight_policy(one_sided)
    expected = EvaluationJob(policy, one_sided.make_env(16), conditions).run()
    launch = make_scripted_policy(
        lambda rows: np.full((len(rows), 1), FIRST_TARGET_CHOICE, np.float32)
    )
    opponents = {DEFAULT_OPPONENT: {"aircraft": create_strategy(policy.compute_unit_actions)}}
    actual = EvaluationJob(launch, two_sided.make_env(16), conditions, opponents).run()
    assert 0 < expected.success.mean() < 1
    np.testing.assert_array_equal(actual.success, 1 - expected.success)
    np.testing.assert_array_equal(actual.metrics["return/aircraft"], expected.returns)
    reward = config.game.reward.win + config.game.reward.loss
    np.testing.assert_array_equal(actual.returns, reward * actual.success)
    assert config.agent.value_range[0] <= 0 < reward <= config.agent.value_range[1]


@pytest.mark.parametrize("preset", PRESETS)
def test_each_decision_of_a_ship_completes_one_transition(preset):
    scenario = create_scenario(preset, DEFENCE_TRAINED)
    env, rng = scenario.make_env(6), np.random.default_rng(0)
    compute_actions = create_erratic_policy(scenario).compute_unit_actions
    runner = EpisodeRunner(env, opponents={0: {"aircraft": create_strategy(compute_actions)}})
    runner.enqueue_conditions(sample_conditions(create_scenario(preset), 12))
    is_pending, decision_count = np.zeros(len(env.observations), np.bool_), 0
    while not runner.is_done:
        runner.start_episodes()
        assert not (is_pending & env.needs_action).any()
        assert env.action_masks[env.needs_action, : FIRST_TARGET_CHOICE + 1].all()
        assert np.abs(env.observations).max() <= 4
        is_pending |= env.needs_action
        decision_count += env.needs_action.sum()
        step = runner.step(env.action_codec.sample_actions(rng, env.action_masks))
        assert not (step.acted & ~is_pending).any()
        assert not step.rewards[~step.terminated].any()
        is_pending &= ~step.acted
        assert not is_pending.reshape(env.size, -1)[step.by_slot.ended].any()
    assert decision_count > 0


def get_first_decision(*aircraft):
    config = create_scenario("pair").config.game
    env = TwoSidedEnv(GameEnv(config, 1), "defence")
    env.reset(np.arange(1), make_conditions(config, *aircraft))
    env.send_other_sides([np.zeros((1, 10), np.float32)])
    env.step(np.zeros((1, 1), np.float32))
    assert env.needs_action.all()
    return env


def test_an_undetected_aircraft_does_not_affect_the_observation():
    detected = make_aircraft(80_000, 2000)
    first = get_first_decision(make_aircraft(60_000, 50), detected)
    second = get_first_decision(make_aircraft(150_000, 5000, heading=2), detected)
    np.testing.assert_array_equal(first.observations, second.observations)
    assert (
        first.action_masks.tolist() == second.action_masks.tolist() == [[True, True, True, False]]
    )


@pytest.mark.parametrize(
    ("choice", "expected"),
    [(2, [0, 1]), *((choice, [0, 0]) for choice in (0, 1, 3, -1, 9, np.nan))],
)
def test_a_masked_or_invalid_choice_holds_fire(choice, expected):
    env = get_first_decision(make_aircraft(60_000, 50), make_aircraft(80_000, 2000))
    env.step(np.float32([[choice]]))
    assert env.other_sides[0].teams["incoming_count"].tolist() == [expected]


def test_cancelling_a_paused_episode_leaves_no_transition():
    env = get_first_decision(make_aircraft(80_000, 2000), make_aircraft(80_000, 2000))
    env.cancel_episodes()
    step = env.step(np.ones((1, 1), np.float32))
    assert not (step.acted.any() or step.other_sides[0].acted.any() or env.needs_action.any())


def test_choices_of_another_shape_are_refused():
    env = get_first_decision(make_aircraft(80_000, 2000), make_aircraft(80_000, 2000))
    with pytest.raises(RingsparError, match=r"actions must have shape \(1, 1\)"):
        env.step(np.zeros((0, 1), np.float32))


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("league", "expected"),
    [
        ({}, ["aircraft"]),
        ({"opponents": ["random"]}, ["aircraft", "defence"]),
        ({"trained_sides": None}, ["aircraft", "defence"]),
        (BOTH_TRAINED, ["aircraft", "defence"]),
        ({"main_side": "defence"}, ["defence", "aircraft"]),
    ],
)
def test_the_defence_is_a_side_only_when_needed(preset, league, expected):
    scenario = create_scenario(preset, league)
    assert [side.name for side in scenario.spec.sides] == expected
    assert describe_sides(scenario.make_env(1)) == scenario.spec.sides


def test_the_defence_has_no_curriculum_or_doctrine_opponents():
    scenario = create_scenario("fleet", DEFENCE_TRAINED)
    assert [region.name for region in scenario.spec.initial_conditions.regions] == ["scored"]
    assert scenario.spec.opponents is None


@pytest.mark.parametrize("league", [DEFENCE_TRAINED, {"opponents": ["random"]}])
def test_outputs_about_doctrines_are_refused_against_other_opponents(league):
    scenario = create_scenario("solo", league)
    assert not any("doctrine" in name for name in scenario.get_sweep_space().names)
    assert list(scenario.get_report_sections()) == ["omitted"]
    with pytest.raises(RingsparError, match="--replays needs an opponent"):
        list_replays(scenario, None, sample_conditions(scenario))


def test_a_replay_has_no_doctrine_against_another_opponent():
    scenario = create_scenario("solo", {"enabled": True, "opponents": ["random"]})
    policy, conditions = create_erratic_policy(scenario), sample_conditions(scenario, 1)
    (replay,) = list_replays(scenario, policy, conditions, {0: {"defence": RandomPlayer}})
    assert "range" in replay["start"] and "restraint" not in replay["start"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"league": {"main_side": "ships"}}, "league.main_side: expected aircraft or defence"),
        ({"league": {"trained_sides": ["defense"]}}, "league.trained_sides: expected aircraft"),
        ({"sides": {"red": ["aircraft"]}}, "sides must be empty"),
        ({"league": DEFENCE_TRAINED}, "target.exposure_ratio is the aircraft's target"),
    ],
)
def test_inconsistent_sides_are_refused(settings, message):
    with pytest.raises(RingsparError, match=message):
        resolve_config("solo", settings)
