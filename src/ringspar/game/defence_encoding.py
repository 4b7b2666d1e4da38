"""Decodes a ship's choice, and encodes its observation, from what the ships detect alone.

The slots hold the aircraft that this ship detects, nearest first, and then those that only other
ships detect. An undetected aircraft affects no feature.
"""

import math

from ringspar.core.arrays import Bools, Doubles, Floats
from ringspar.game import spaces
from ringspar.game.compiler import jitable
from ringspar.game.detection import get_horizon_margin, is_ship_active
from ringspar.game.doctrine import ALTITUDE_UNIT, RANGE_UNIT, SHOTS_UNIT, TIME_UNIT
from ringspar.game.encoding import compute_threat, get_launch_wait, soft_clip, write_clipped
from ringspar.game.interceptors import can_launch, compute_closing_speed
from ringspar.game.state import Record, Records

_FORMATION_SIZE, _TRACK_SIZE = len(spaces.FORMATION_FEATURES), len(spaces.TRACK_FEATURES)


@jitable
def decode_target(choice: float, ship_index: int, team: Records, tracks: Records) -> int:
    """The aircraft's index, or -1 to hold fire. A masked or invalid choice holds fire too."""
    for index in range(len(team)):
        is_chosen = choice == spaces.FIRST_TARGET_CHOICE + _get_slot(
            index, ship_index, team, tracks
        )
        if is_chosen and tracks[index, ship_index].detected:
            return index
    return -1


@jitable
def write_ship_observation(
    ship_index: int,
    game: Record,
    team: Records,
    fleet: Records,
    tracks: Records,
    timers: Doubles,
    rules: Record,
    out: Floats,
    mask: Bools,
) -> None:
    for column in range(len(out)):
        out[column] = 0
    for choice in range(spaces.FIRST_TARGET_CHOICE, len(mask)):
        mask[choice] = False
    write_clipped(_compute_formation_features(ship_index, game, fleet, rules), out)
    min_range = math.inf
    for index in range(len(team)):
        if tracks[index, ship_index].detected:
            min_range = min(min_range, tracks[index, ship_index].range)
    for index in range(len(team)):
        craft, track = team[index], tracks[index, ship_index]
        if not craft.detected:
            continue
        slot = _get_slot(index, ship_index, team, tracks)
        mask[spaces.FIRST_TARGET_CHOICE + slot] = track.detected
        features = (
            1.0,
            1.0 * track.detected,
            soft_clip((rules.release_range - track.range) / 10_000),
            soft_clip((track.range - min_range) / RANGE_UNIT),
            soft_clip((track.range - craft.nearest_range) / RANGE_UNIT),
            soft_clip(craft.y / ALTITUDE_UNIT / 2),
            3 * craft.vy / rules.max_speed,
            compute_closing_speed(craft, track, fleet[ship_index]) / rules.max_speed,
            soft_clip(get_horizon_margin(craft, rules) / 300),
            soft_clip(track.period_ticks / TIME_UNIT),
            3 * track.life_cycle * rules.interceptor_speed / rules.detection_range - 2
            if track.detected
            else 0.0,
            soft_clip(craft.incoming_count / SHOTS_UNIT),
            compute_threat(tracks[index], timers[index], rules),
        )
        write_clipped(features, out[_FORMATION_SIZE + slot * _TRACK_SIZE :])


@jitable
def _compute_formation_features(
    ship_index: int, game: Record, fleet: Records, rules: Record
) -> tuple[float, ...]:
    other_count, ready_count, min_wait = 0, 0, 1.0
    for other in range(len(fleet)):
        if other != ship_index and is_ship_active(fleet[other], game):
            other_count += 1
            ready_count += can_launch(fleet[other], game)
            min_wait = min(min_wait, get_launch_wait(fleet[other], game, rules))
    return other_count / 2, ready_count / 2, min_wait, 1.0 * game.shared_detection


@jitable
def _get_slot(index: int, ship_index: int, team: Records, tracks: Records) -> int:
    slot, key = 0, _get_sort_key(tracks[index, ship_index], index)
    for other in range(len(team)):
        slot += team[other].detected and _get_sort_key(tracks[other, ship_index], other) < key
    return slot


@jitable
def _get_sort_key(track: Record, index: int) -> tuple[float, ...]:
    return 1.0 - track.detected, track.range, 1.0 * index
