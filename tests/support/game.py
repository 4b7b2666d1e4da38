"""Small scripted games for tests of the rules."""

from types import SimpleNamespace

import numpy as np

from ringspar.core.initial_conditions import InitialConditions
from ringspar.game.config import GameConfig
from ringspar.game.replays import record_replays

CRUISE = (0, 0, 0, -1, -1)
RELEASE = (0, 0, 0, 1, -1)
DECOY = (0, 0, 0, -1, 1)
DIVE = (0, -1, 0, -1, -1)


def make_aircraft(ground_range, altitude, *, heading=0.0, speed=300.0, bearing=0.0):
    return [ground_range, bearing, heading, altitude, speed]


def make_formation(*positions, course=0.0, speed=0.0, shared=False):
    """The parameters from `ships` on. A position is a distance and a bearing from the centre."""
    return [len(positions), shared, course, speed, *np.ravel(positions)]


def make_conditions(config, *aircraft, ships=None):
    """One initial condition, with each aircraft's range and bearing given from the origin."""
    first, *others = np.array(aircraft, dtype=np.float64)
    for other in others:
        other[:2] -= first[:2]
    release_conditions = [config.release_range, config.release_altitude, config.release_angle]
    fleet = [len(aircraft), *ships] if ships else []
    parameters = np.concatenate([release_conditions, first, *others, fleet])[np.newaxis]
    return InitialConditions(np.zeros(1, np.int64), parameters, np.zeros(1, np.int64))


def list_replays(policy, config, conditions):
    replays = []
    record_replays(policy, config, conditions, replays.append)
    return replays


def make_scripted_policy(compute_actions):
    """The part of a Policy that EvaluationJob uses."""
    return SimpleNamespace(
        spec=None, is_stochastic=False, compute_unit_actions=lambda rows, *_: compute_actions(rows)
    )


def run_script(controller, *aircraft, ships=None, **settings):
    """The replay of a game in which the action of tick t is `controller(t)`."""
    settings |= {"fleet": {"ships": ships[0]}} if ships else {}
    config = GameConfig(**{"aircraft": len(aircraft), "ticks_per_decision": 1, **settings})
    ticks = iter(range(1, config.time_limit + 1))
    policy = make_scripted_policy(
        lambda rows: np.float32(controller(next(ticks))).reshape(len(rows), -1)
    )
    (replay,) = list_replays(policy, config, make_conditions(config, *aircraft, ships=ships))
    return replay


def get_event_ticks(replay, kind, aircraft=None):
    return [
        event["t"]
        for event in replay["events"]
        if event["kind"] == kind and aircraft in (None, event["aircraft"])
    ]


def get_launches(replay):
    return [event for event in replay["events"] if event["kind"] == "launch"]


def release_and_dive(t):
    return RELEASE if t == 1 else DIVE


def get_last_tick(replay):
    return len(replay["aircraft"][0]["detected"]) - 1


def make_erratic_policy(config, spaces):
    """Actions that depend only on the observation, and produce every kind of event."""
    indices = np.random.default_rng(0).integers(spaces.observation_size, size=spaces.action_size)
    bias = np.tile(np.float32([0.8, -0.1, 0, 0.9, 0]), 1 if config.fleet else config.aircraft)

    def compute_unit_actions(observations):
        return (observations[:, indices] * np.float32(977) % 2 - 1 + bias).clip(-1, 1)

    return make_scripted_policy(compute_unit_actions)
