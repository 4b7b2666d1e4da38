import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import SeedStream
from ringspar.errors import RingsparError
from ringspar.game.config import GameConfig
from ringspar.game.env import GameEnv
from ringspar.game.initial_conditions import build_initial_condition_space
from ringspar.game.spaces import PILOT_FEATURES, get_game_spaces
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import resolve_config
from tests.support.game import (
    CRUISE,
    DECOY,
    DIVE,
    RELEASE,
    get_event_ticks,
    get_launches,
    list_replays,
    make_aircraft,
    make_conditions,
    make_erratic_policy,
    make_formation,
    release_and_dive,
    run_script,
)

FLEET = resolve_config("fleet", {}).game
ABREAST = (3000, math.pi / 2), (3000, -math.pi / 2)  # east, then west
IN_LINE = (4000, 0), (4000, math.pi)  # north, then south


def get_launch_sources(replay):
    return [(launch["t"], launch["ship"]) for launch in get_launches(replay)]


def test_fleet_of_one_stationary_ship_equals_single_ship_game():
    initial_state = make_aircraft(80_000, 2500, heading=0.2, bearing=1)
    single_ship, as_fleet = (
        run_script(release_and_dive, initial_state),
        run_script(release_and_dive, initial_state, ships=make_formation((0, 0))),
    )
    assert single_ship["outcome"] == "success"
    assert as_fleet | {"start": None} == single_ship | {"start": None}


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.floats(-3.2, 3.2), st.floats(0, 100), st.floats(-0.4, 0.4))
def test_weapon_hits_moving_ship(course, speed, heading):
    ships = make_formation((2000, 1), course=course, speed=speed)
    replay = run_script(release_and_dive, make_aircraft(80_000, 2500, heading=heading), ships=ships)
    assert replay["outcome"] == "success"
    (arrival,), ship_path = (
        get_event_ticks(replay, "ship_hit"),
        np.array(replay["ships"][0]["position"]),
    )
    velocity = speed * np.array([math.cos(course), 0, math.sin(course)])
    np.testing.assert_allclose(np.diff(ship_path, axis=0) - velocity, 0, atol=0.01)
    miss_distance = np.linalg.norm(
        replay["weapons"][0]["position"][-1] - (ship_path[0] + arrival * velocity)
    )
    assert (
        miss_distance <= GameConfig().hit_radius + speed + 1
    )  # the hit is somewhere in its last tick


def test_ships_are_assigned_left_to_right():
    # Coming from the north, east is on the left.
    team = [make_aircraft(80_000, 50, bearing=bearing) for bearing in (-0.05, 0.08, 0, 0.03)]
    replay = run_script(
        lambda _: CRUISE * 4, *team, ships=make_formation(*ABREAST[::-1]), time_limit=1
    )
    assert [round(ship["position"][0][2]) for ship in replay["ships"]] == [3000, -3000]
    assert [craft["ship"] for craft in replay["aircraft"]] == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("second_controller", "outcome"), [(release_and_dive, "success"), (None, "time_limit")]
)
def test_success_requires_hit_on_every_ship(second_controller, outcome):
    team = make_aircraft(80_000, 2500, bearing=0.03), make_aircraft(80_000, 2500, bearing=-0.03)
    replay = run_script(
        lambda t: release_and_dive(t) + (second_controller(t) if second_controller else DIVE),
        *team,
        ships=make_formation(*ABREAST),
        time_limit=60,
    )
    assert replay["outcome"] == outcome
    hit_ships = [event["ship"] for event in replay["events"] if event["kind"] == "ship_hit"]
    assert sorted(hit_ships) == ([0, 1] if second_controller else [])


@pytest.mark.parametrize(("shared", "ranges"), [(False, [56]), (True, [56, 64])])
def test_shared_detection_allows_launch_below_own_horizon(shared, ranges):
    # 200 m is above the horizon at 56 km, and below it at 64 km.
    team = make_aircraft(60_000, 200), make_aircraft(100_000, 50)
    ships = make_formation(*IN_LINE, shared=shared)
    replay = run_script(lambda _: CRUISE * 2, *team, ships=ships, time_limit=1)
    flight_times = [launch["time_left"] for launch in get_launches(replay)]
    assert sorted(flight_times) == pytest.approx(ranges, abs=0.01)


def test_launch_interval_is_per_ship_and_restraint_is_shared():
    def get_sources_for(**doctrine):
        team, ships = (
            [make_aircraft(70_000, 3000), make_aircraft(100_000, 50)],
            make_formation(*ABREAST),
        )
        replay = run_script(
            lambda _: CRUISE * 2, *team, ships=ships, time_limit=6, doctrine=doctrine
        )
        return get_launch_sources(replay)

    assert get_sources_for() == [(1, 0), (1, 1), (6, 0), (6, 1)]
    assert get_sources_for(restraint=1) == [(1, 0)]


def test_decoy_removes_earliest_interceptor_of_any_ship():
    team, ships = (
        [make_aircraft(44_500, 3000), make_aircraft(150_000, 50)],
        make_formation(*IN_LINE),
    )
    rules = {"decoys": 1, "launch_interval": 60}
    replay = run_script(lambda t: (DECOY if t == 41 else CRUISE) * 2, *team, ships=ships, **rules)
    north = {
        event["kind"]: replay["ships"][event["ship"]]["position"][0][0]
        for event in replay["events"]
    }
    assert (north["decoy"], north["hit"]) == (4000, -4000)
    assert (get_event_ticks(replay, "lock"), get_event_ticks(replay, "hit")) == ([32, 40], [50])


def test_destroyed_ship_stops_launching():
    team = make_aircraft(60_000, 3000, bearing=0.03), make_aircraft(60_000, 3000, bearing=-0.03)
    ships = make_formation(*ABREAST, shared=True)
    replay = run_script(lambda _: RELEASE + CRUISE, *team, ships=ships, weapon_speed=3000)
    (hit_tick,) = get_event_ticks(replay, "ship_hit")
    assert {ship for t, ship in get_launch_sources(replay) if t >= hit_tick} == {1}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(1, 4), st.data())
def test_episode_is_invariant_to_aircraft_and_ship_order(seed, count, data):
    rng = np.random.default_rng(seed)
    team = rng.uniform([55e3, -0.1, -0.5, 100, 200], [65e3, 0.1, 0.5, 2500, 300], (count, 5))
    team[:, :2] = (team[:, :2] * 1024).round() / 1024  # so that they subtract and add exactly
    positions = rng.uniform([0, -3], [4000, 3], (data.draw(st.integers(1, count)), 2)).tolist()
    order, shuffled = (
        data.draw(st.permutations(range(count))),
        data.draw(st.permutations(positions)),
    )
    # No weight on range, so that priorities tie.
    doctrine = {"by_range": 0, "by_shots": -1, "restraint": 0.4}
    config = GameConfig(aircraft=count, fleet={"ships": len(positions)}, doctrine=doctrine)
    policy = make_erratic_policy(config, get_game_spaces(config))

    def record_replay(team, positions):
        ships = make_formation(*positions, course=1, speed=12, shared=seed % 2)
        (replay,) = list_replays(policy, config, make_conditions(config, *team, ships=ships))
        return replay

    original, permuted = record_replay(team, positions), record_replay(team[order], shuffled)
    assert [original["aircraft"][index] for index in order] == permuted["aircraft"]
    assert (original["ships"], original["outcome"]) == (permuted["ships"], permuted["outcome"])
    assert original["return"] == pytest.approx(permuted["return"], abs=1e-4)


def test_slots_are_sorted_by_range_and_zero_padded():
    config = GameConfig(aircraft=3, fleet={"ships": 2})
    team = [
        make_aircraft(80_000, 3000, bearing=0.1),
        make_aircraft(90_000, 50),
        make_aircraft(70_000, 1000),
    ]
    env = GameEnv(config, 1)
    env.reset(np.arange(1), make_conditions(config, *team, ships=make_formation(*IN_LINE)))
    features = dict(zip(PILOT_FEATURES, env.observations[0].tolist(), strict=True))
    assert features["ship_0_nearer"] - features["ship_1_nearer"] == pytest.approx(8 / 5, abs=0.02)
    assert features["partner_0_altitude"] == pytest.approx(2 / 3)
    assert features["partner_0_lead"] > 0 > features["partner_1_lead"]
    padding = ("ship_2", "ship_3", "partner_2")
    assert not any(value for name, value in features.items() if name.startswith(padding))


def test_absent_agents_are_masked_and_slot_reward_is_mean():
    space, env = build_initial_condition_space(FLEET), GameEnv(FLEET, 40)
    conditions = space.sample(40, seed=0, stream=SeedStream.TRAINING)
    env.reset(np.arange(40), conditions)
    policy = make_erratic_policy(FLEET, env.spaces)
    is_present = np.arange(4) < conditions.parameters[:, [space.names.index("aircraft")]]
    while (step := env.step(policy.compute_unit_actions(env.observations))).acted.any():
        rewards, *flags = (column.reshape(40, 4) for column in step[:4])
        np.testing.assert_array_equal(flags, np.array(step.by_slot[1:4])[..., None] & is_present)
        np.testing.assert_allclose(
            rewards.sum(1) / is_present.sum(1), step.by_slot.rewards, atol=1e-6
        )
        assert not env.game_observations[~is_present].any()


def test_aircraft_and_ship_counts_are_uniform_over_valid_pairs():
    space = build_initial_condition_space(FLEET)
    parameters = space.sample(4000, seed=0, stream=SeedStream.HELD_OUT).parameters
    columns = dict(zip(space.names, parameters.T, strict=True))
    pair_counts = Counter(zip(columns["aircraft"], columns["ships"], strict=True))
    assert set(pair_counts) == {(a, s) for a in range(1, 5) for s in range(1, a + 1)}
    assert 340 < min(pair_counts.values()) <= max(pair_counts.values()) < 460
    assert set(columns["shared_detection"]) == {0, 1}
    assert columns["shared_detection"].mean() == pytest.approx(0.5, abs=0.03)


def test_pinning_one_count_adjusts_the_other():
    space = build_initial_condition_space(FLEET)

    def sample_count_pairs(**counts):
        conditions = space.sample(200, seed=0, stream=SeedStream.EVALUATION)
        load_scenario(resolve_config("fleet", {})).pin_parameters(conditions, counts)
        first = space.names.index("aircraft")
        return set(map(tuple, conditions.parameters[:, first : first + 2].tolist()))

    assert sample_count_pairs(ships=3) == {(3, 3), (4, 3)}
    assert sample_count_pairs(aircraft=2) == {(2, 1), (2, 2)}
    with pytest.raises(RingsparError, match="ships should be at most aircraft"):
        sample_count_pairs(aircraft=2, ships=3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"aircraft": 5}, "aircraft must be from .* to 4, got 5"),
        ({"aircraft": 2, "fleet.fewest_aircraft": 3}, r"fewest_aircraft \(3\)"),
        ({"weapon_speed": 20}, "formation_speed must be at most half"),
    ],
)
def test_invalid_fleet_settings_are_rejected(changes, message):
    with pytest.raises(RingsparError, match=message):
        resolve_config("fleet", {"game": changes})
