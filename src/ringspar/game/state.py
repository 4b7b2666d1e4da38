"""The records that compiled code reads and writes. Axes are x north, y up, z east."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringspar.game.compiler import SOURCE_DIGEST
from ringspar.game.config import MAX_AIRCRAFT, MAX_FLEET, GameConfig
from ringspar.game.doctrine import DOCTRINE_PARAMETERS

type Record = Any  # one element of a structured array, whose fields are attributes
type Records = NDArray[Any]
type Vector = tuple[float, float, float]

NEVER = 2**30  # a tick that no episode reaches


class Outcome(IntEnum):
    IDLE = 0
    PLAYING = 1
    SUCCESS = 2
    SHOT_DOWN = 3
    LEFT_ALTITUDE_BAND = 4
    OUT_OF_RANGE = 5
    WEAPON_MISSED = 6
    TIME_LIMIT = 7


def _make_dtype(*groups: tuple[Any, str]) -> np.dtype[np.void]:
    return np.dtype(
        [(name, dtype) for dtype, names in groups for name in names.split()], align=True
    )


# In the order of the rules. Aircraft and tracks have a counter of the same name for each.
AIRCRAFT_EVENTS, TRACK_EVENTS = ("hold", "release"), ("void", "lock", "decoy", "hit", "launch")

AIRCRAFT = _make_dtype(
    # Motion is held as float32, so a replay has exactly the values that the rules used.
    ("f4", "x y z vx vy vz"),
    ("f8", "ax ay az"),
    # Its assigned ship, and its position relative to that ship.
    ("i8", "ship"),
    ("f8", "north east range"),
    ("f8", "command_inward command_up command_sideways"),
    ("?", "command_release command_decoy"),
    # For the whole fleet: a detection period lasts while any ship detects it.
    ("?", "detected is_shot_down weapon_hits"),
    ("i8", "period_ticks incoming_count"),
    ("f8", "nearest_range life_cycle"),
    ("i8", "hold_left decoys_left weapon_ends_at"),
    ("f8", "potential reward"),
    ("i4", " ".join(AIRCRAFT_EVENTS)),
    # Launches at each aircraft during this one's detection period.
    (("i2", MAX_AIRCRAFT), "period_launches"),
)

SHIP = _make_dtype(
    ("f4", "x z vx vz"),
    ("i8", "next_launch_at hit_at"),
    ("?", "is_targeted"),  # a weapon has been released at it
)

# One ship's detection of one aircraft, and its interceptors on that aircraft.
TRACK = _make_dtype(
    ("f8", "range life_cycle"),
    # Its row of timers has `incoming_count` entries, of which the first `locked_count` are locked.
    ("i8", "period_ticks incoming_count locked_count"),
    ("i4", " ".join(TRACK_EVENTS)),
    ("?", "detected"),
)

GAME = _make_dtype(
    ("i8", "outcome tick aircraft_count ship_count"),
    ("f8", "release_range release_altitude release_angle release_cosine"),
    ("f8", " ".join(DOCTRINE_PARAMETERS)),
    # The aircraft that released first (or -1), and its detection period at that time.
    ("i8", "first_to_release"),
    ("?", "is_escaping shared_detection"),
    ("f8", "exposure_ratio"),
    (("i2", MAX_AIRCRAFT), "escape_launches"),
    # For the reward: ticks of this step with any aircraft detected.
    ("i8", "detected_ticks"),
)

# A two-sided game pauses within a tick while a ship decides.
TURN = _make_dtype(
    ("i8", "ticks_left"),  # unfinished ticks of the aircraft's step
    ("i8", "ship"),  # the one that decides, or the first that may still do so in this tick
    ("?", "is_mid_tick is_paused"),
    (("u1", MAX_FLEET), "is_waiting"),  # by ship: its last choice was WAIT_CHOICE
)


def build_rules(config: GameConfig) -> Records:
    """The configuration's numbers as an array of one record."""
    constants = {name: value for name, value in config if isinstance(value, int | float)}
    constants |= {f"reward_{name}": value for name, value in config.reward}
    constants |= {"fleets": config.fleet is not None, f"source_{SOURCE_DIGEST}": 0}
    return np.array([tuple(constants.values())], dtype=[(name, "f8") for name in constants])
