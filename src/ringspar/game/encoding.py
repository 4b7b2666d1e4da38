"""Decodes actions and encodes observations.

Both are relative to the line to an aircraft's ship, so they are invariant to its bearing.

A fleet game has a row for each aircraft: its own features, then zero-padded slots for the ships and
the other aircraft. Slots are sorted by range, so no row depends on how either are indexed.
"""

import math

from ringspar.core.arrays import Doubles, Floats
from ringspar.game import spaces
from ringspar.game.compiler import jitable
from ringspar.game.config import MAX_FLEET
from ringspar.game.detection import get_horizon_margin, is_ship_active
from ringspar.game.geometry import clip, compute_aim_cosine, get_inward_direction
from ringspar.game.interceptors import get_time_to_hit
from ringspar.game.state import NEVER, Record, Records
from ringspar.game.weapon import can_release

_ACTION_SIZE, _ROW_SIZE = len(spaces.AIRCRAFT_ACTIONS), len(spaces.PILOT_FEATURES)
_TEAM_SIZE, _AIRCRAFT_SIZE = len(spaces.TEAM_FEATURES), len(spaces.AIRCRAFT_FEATURES)
_SHIP_SIZE, _PARTNER_SIZE = len(spaces.SHIP_FEATURES), len(spaces.PARTNER_FEATURES)
_SHIPS_OFFSET = _TEAM_SIZE + _AIRCRAFT_SIZE
_PARTNERS_OFFSET = _SHIPS_OFFSET + MAX_FLEET * _SHIP_SIZE


@jitable
def decode_actions(team: Records, actions: Floats) -> None:
    for index in range(len(team)):
        craft, offset = team[index], index * _ACTION_SIZE
        craft.command_inward = _clip_action(actions[offset])
        craft.command_up = _clip_action(actions[offset + 1])
        craft.command_sideways = _clip_action(actions[offset + 2])
        craft.command_release = actions[offset + 3] > 0
        craft.command_decoy = actions[offset + 4] > 0


@jitable
def _clip_action(action: float) -> float:
    return 0.0 if math.isnan(action) else clip(1.0 * action, -1.0, 1.0)


@jitable
def write_observations(
    game: Record,
    team: Records,
    fleet: Records,
    tracks: Records,
    timers: Doubles,
    rules: Record,
    out: Floats,
) -> None:
    """`out` has a row for each aircraft in a fleet game, and is otherwise the team's one row."""
    if out.ndim == 1:
        _write_team_features(fleet[0], game, fleet, rules, out)
        for index in range(len(team)):
            own = _compute_aircraft_features(index, game, team, tracks, timers, rules)
            write_clipped(own, out[_TEAM_SIZE + index * _AIRCRAFT_SIZE :])
    else:
        for index in range(len(out)):
            for column in range(_ROW_SIZE):
                out[index, column] = 0
        for index in range(len(team)):
            craft, row = team[index], out[index]
            _write_team_features(fleet[craft.ship], game, fleet, rules, row)
            own = _compute_aircraft_features(index, game, team, tracks, timers, rules)
            write_clipped(own, row[_TEAM_SIZE:])
            _write_ship_features(craft, tracks[index], game, fleet, rules, row[_SHIPS_OFFSET:])
            for other in range(len(team)):
                if other != index:
                    threat = compute_threat(tracks[other], timers[other], rules)
                    features = _compute_partner_features(
                        team[other], craft, game, fleet, rules, threat
                    )
                    slot = _get_partner_slot(other, index, team)
                    write_clipped(features, row[_PARTNERS_OFFSET + slot * _PARTNER_SIZE :])


@jitable
def _write_team_features(
    target: Record, game: Record, fleet: Records, rules: Record, out: Floats
) -> None:
    """TEAM_FEATURES, for the aircraft that attack `target`."""
    on_course = 1.0 if target.hit_at < NEVER else -1.0
    out[0] = on_course if target.is_targeted else 0.0
    wait = math.inf
    for ship_index in range(len(fleet)):
        if is_ship_active(fleet[ship_index], game):
            wait = min(wait, get_launch_wait(fleet[ship_index], game, rules))
    out[1] = wait if wait < math.inf else get_launch_wait(target, game, rules)


@jitable
def write_clipped(features: tuple[float, ...], out: Floats) -> None:
    for column in range(len(features)):
        out[column] = clip(features[column], -spaces.FEATURE_LIMIT, spaces.FEATURE_LIMIT)


@jitable
def get_launch_wait(ship: Record, game: Record, rules: Record) -> float:
    return float(max(ship.next_launch_at - game.tick, 0) / rules.launch_interval)


@jitable
def compute_threat(tracks: Records, timers: Doubles, rules: Record) -> float:
    time_to_hit = get_time_to_hit(tracks, timers)
    return 1 - soft_clip((time_to_hit - rules.lock_time) / 30) if time_to_hit < math.inf else 0.0


@jitable
def _compute_aircraft_features(
    index: int, game: Record, team: Records, tracks: Records, timers: Doubles, rules: Record
) -> tuple[float, ...]:
    """The AIRCRAFT_FEATURES of `team[index]`."""
    craft, nearest_other = team[index], math.inf
    for other in range(len(team)):
        if other != index:
            nearest_other = min(nearest_other, team[other].nearest_range)
    lead = nearest_other - craft.nearest_range if len(team) > 1 else 0.0
    north, east = get_inward_direction(craft)
    angle = math.acos(clip(compute_aim_cosine(craft), -1.0, 1.0))
    range_margin = game.release_range - craft.range
    return (
        (craft.vx * north + craft.vz * east) / rules.max_speed,
        3 * craft.vy / rules.max_speed,
        2 * (craft.vz * north - craft.vx * east) / rules.max_speed,
        (craft.ax * north + craft.az * east) / rules.horizontal_acceleration / 2,
        craft.ay / rules.vertical_acceleration / 2,
        (craft.az * north - craft.ax * east) / rules.horizontal_acceleration / 2,
        2 * craft.y / (craft.y + game.release_altitude) - 1,
        3 * craft.range / rules.detection_range - 2,
        angle / math.pi,
        range_margin / 50_000,
        soft_clip(range_margin / 6000),
        soft_clip(2 * (craft.y / game.release_altitude - 1)),
        soft_clip(2 * (1 - angle / game.release_angle)),
        soft_clip(get_horizon_margin(craft, rules) / 300),
        craft.period_ticks / craft.life_cycle if craft.detected else 0.0,
        compute_threat(tracks[index], timers[index], rules),
        min(craft.decoys_left / max(craft.incoming_count, 1), 2.0) / 2,
        1 - (craft.hold_left - 1) / rules.hold_ticks / 2 if craft.hold_left else 0.0,
        soft_clip(lead / 2000),
        1.0 * can_release(craft, game),
        1.0 * craft.detected,
        1.0 * craft.release,
        1.0 * (craft.release > 0 and not craft.detected),
    )


@jitable
def soft_clip(margin: float) -> float:
    """Map to (-1, 1), with the highest resolution near 0, where the thresholds are."""
    return margin / math.sqrt(1 + margin * margin)


@jitable
def _write_ship_features(
    craft: Record, tracks: Records, game: Record, fleet: Records, rules: Record, out: Floats
) -> None:
    for ship_index in range(len(fleet)):
        ship, track = fleet[ship_index], tracks[ship_index]
        if not is_ship_active(ship, game):
            continue
        slot = 0
        for other in range(len(fleet)):
            is_nearer = (tracks[other].range, other) < (track.range, ship_index)
            slot += is_nearer and is_ship_active(fleet[other], game)
        features = (
            1.0,
            (craft.range - track.range) / 5000,
            get_launch_wait(ship, game, rules),
            1.0 * track.detected,
        )
        write_clipped(features, out[slot * _SHIP_SIZE :])


@jitable
def _get_partner_slot(partner: int, observer: int, team: Records) -> int:
    slot, key = 0, _get_sort_key(team[partner], partner)
    for other in range(len(team)):
        slot += other != observer and _get_sort_key(team[other], other) < key
    return slot


@jitable
def _get_sort_key(craft: Record, index: int) -> tuple[float, ...]:
    return craft.nearest_range, 1.0 * craft.x, 1.0 * craft.z, 1.0 * craft.vx, 1.0 * index


@jitable
def _compute_partner_features(
    partner: Record, observer: Record, game: Record, fleet: Records, rules: Record, threat: float
) -> tuple[float, ...]:
    return (
        1.0,
        1.0 * (partner.ship == observer.ship),
        1.0 * fleet[partner.ship].is_targeted,
        soft_clip((observer.nearest_range - partner.nearest_range) / 2000),
        soft_clip((game.release_range - partner.range) / 6000),
        partner.y / (partner.y + game.release_altitude) * 2,
        3 * partner.vy / rules.max_speed,
        soft_clip(get_horizon_margin(partner, rules) / 300),
        threat,
    )
