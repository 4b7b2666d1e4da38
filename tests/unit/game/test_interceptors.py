import pytest

from tests.support.game import (
    CRUISE,
    DECOY,
    DIVE,
    RELEASE,
    get_event_ticks,
    get_last_tick,
    make_aircraft,
    run_script,
)

# Detected from tick 0 at just over 40.5 km: a life cycle of 40.6 s. An interceptor launched at
# tick t has 9.6 s left, and locks, at t + 31; it hits at t + 41.
DETECTED_STATE = make_aircraft(40_500, 3000)


def get_first_undetected_tick(replay, aircraft=0):
    return replay["aircraft"][aircraft]["detected"].index(False)


def test_launch_lock_and_hit_ticks():
    replay = run_script(lambda _: CRUISE, DETECTED_STATE)
    assert get_event_ticks(replay, "launch") == [1, 6, 11, 16, 21, 26, 31, 36, 41]
    assert get_event_ticks(replay, "lock") == [32, 37, 42]
    assert get_event_ticks(replay, "hit") == [42]
    assert (replay["outcome"], get_last_tick(replay)) == ("shot_down", 42)


def test_launch_interval_setting():
    assert get_event_ticks(
        run_script(lambda _: CRUISE, DETECTED_STATE, launch_interval=20), "launch"
    ) == [1, 21, 41]


def test_losing_detection_voids_unlocked_interceptors():
    replay = run_script(lambda _: DIVE, make_aircraft(60_000, 1000), time_limit=80)
    undetected_tick = get_first_undetected_tick(replay)
    assert len(get_event_ticks(replay, "launch")) == 3
    assert get_event_ticks(replay, "void") == [undetected_tick] * 3
    assert replay["outcome"] == "time_limit" and not get_event_ticks(replay, "lock")


def test_locked_interceptor_hits_below_horizon():
    replay = run_script(lambda _: DIVE, DETECTED_STATE)
    undetected_tick = get_first_undetected_tick(replay)
    assert 32 < undetected_tick <= 37
    assert get_event_ticks(replay, "lock") == [32]
    assert get_event_ticks(replay, "void") == [undetected_tick] * (
        len(get_event_ticks(replay, "launch")) - 1
    )
    assert get_event_ticks(replay, "hit") == [42]


def test_decoy_requires_locked_interceptor():
    replay = run_script(lambda _: DECOY, DETECTED_STATE)
    assert get_event_ticks(replay, "decoy") == [32, 37]
    assert get_event_ticks(replay, "hit") == [52]  # the third launch


def test_decoy_removes_earliest_interceptor():
    replay = run_script(lambda t: DECOY if t == 40 else CRUISE, DETECTED_STATE)
    assert (get_event_ticks(replay, "decoy"), get_event_ticks(replay, "hit")) == ([40], [47])


def test_decoy_is_effective_in_tick_of_hit():
    assert get_event_ticks(
        run_script(lambda t: DECOY if t == 42 else CRUISE, DETECTED_STATE), "hit"
    ) == [47]


def test_decoy_command_is_ignored_without_decoys():
    replay = run_script(lambda _: DECOY, DETECTED_STATE, decoys=0)
    assert (get_event_ticks(replay, "decoy"), get_event_ticks(replay, "hit")) == ([], [42])


@pytest.mark.parametrize("nearest", [0, 1, 2])
def test_default_target_is_nearest_detected_aircraft(nearest):
    team = [
        make_aircraft(70_000, 3000),
        make_aircraft(70_000, 3000),
        make_aircraft(70_000, 3000),
        make_aircraft(50_000, 50),
    ]
    team[nearest] = make_aircraft(69_000, 3000)
    replay = run_script(lambda _: CRUISE * 4, *team, time_limit=12)
    assert (
        get_event_ticks(replay, "launch", nearest)
        == get_event_ticks(replay, "launch")
        == [1, 6, 11]
    )


def test_launch_interval_is_shared_across_targets():
    # The second overtakes the first between ticks 6 and 11, and keeps its own life cycle.
    team = make_aircraft(70_000, 3000, speed=200), make_aircraft(70_800, 3000, speed=300)
    replay = run_script(lambda _: CRUISE * 2, *team, time_limit=17)
    assert (get_event_ticks(replay, "launch", 0), get_event_ticks(replay, "launch", 1)) == (
        [1, 6],
        [11, 16],
    )
    assert replay["events"][-1]["time_left"] == pytest.approx(70.864, abs=1e-3)


@pytest.mark.parametrize(("weapon_speed", "outcome"), [(2000, "success"), (1350, "shot_down")])
def test_locked_interceptors_outlast_destroyed_ship(weapon_speed, outcome):
    # The weapon leaves at tick 6, 38.8 km out, and arrives at tick 26 or at 35: after the lock.
    replay = run_script(lambda _: RELEASE, DETECTED_STATE, weapon_speed=weapon_speed)
    (hit_tick,) = get_event_ticks(replay, "ship_hit")
    assert hit_tick == {2000: 26, 1350: 35}[weapon_speed]
    assert get_first_undetected_tick(replay) == hit_tick + 1
    assert max(get_event_ticks(replay, "launch")) < hit_tick
    assert replay["outcome"] == outcome
