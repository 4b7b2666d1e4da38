"""Rules 4 and 5: interceptors in flight, decoys, and launches by the game's doctrine.

An aircraft's `timers` has a row for each ship, with the time left of its interceptors in launch
order. The unlocked ones all belong to the current detection period, so they lock in that order.
"""

import math

from ringspar.core.arrays import Doubles
from ringspar.game.compiler import jitable
from ringspar.game.doctrine import ALTITUDE_UNIT, CLOSING_UNIT, RANGE_UNIT, SHOTS_UNIT, TIME_UNIT
from ringspar.game.geometry import add_scaled, dot, get_offset, get_ship_velocity, get_velocity
from ringspar.game.state import Record, Records


@jitable
def advance_interceptors(craft: Record, tracks: Records, timers: Doubles, rules: Record) -> None:
    for ship_index in range(len(tracks)):
        track = tracks[ship_index]
        if not track.detected:
            track.void += track.incoming_count - track.locked_count
            craft.incoming_count -= track.incoming_count - track.locked_count
            track.incoming_count = track.locked_count
        for index in range(track.incoming_count):
            timers[ship_index, index] -= 1
            if index == track.locked_count and timers[ship_index, index] <= rules.lock_time:
                track.locked_count += 1
                track.lock += 1
    if craft.command_decoy and craft.decoys_left:
        _deploy_decoy(craft, tracks, timers)
    for ship_index in range(len(tracks)):
        for index in range(tracks[ship_index].locked_count):
            if timers[ship_index, index] <= 0:
                tracks[ship_index].hit += 1
                craft.is_shot_down = True


@jitable
def _deploy_decoy(craft: Record, tracks: Records, timers: Doubles) -> None:
    min_time, source, earliest = math.inf, -1, -1
    for ship_index in range(len(tracks)):
        for index in range(tracks[ship_index].locked_count):
            if timers[ship_index, index] < min_time:
                min_time, source, earliest = timers[ship_index, index], ship_index, index
    if source < 0:
        return
    track = tracks[source]
    track.incoming_count -= 1
    craft.incoming_count -= 1
    track.locked_count -= 1
    for index in range(earliest, track.incoming_count):
        timers[source, index] = timers[source, index + 1]
    craft.decoys_left -= 1
    track.decoy += 1


@jitable
def get_time_to_hit(tracks: Records, timers: Doubles) -> float:
    min_time = math.inf
    for ship_index in range(len(tracks)):
        for index in range(tracks[ship_index].incoming_count):
            min_time = min(min_time, timers[ship_index, index])
    return min_time


@jitable
def launch_interceptors(
    game: Record, team: Records, fleet: Records, tracks: Records, timers: Doubles, rules: Record
) -> None:
    """Ships decide in index order, so each counts the launches of the preceding ones."""
    for ship_index in range(len(fleet)):
        ship = fleet[ship_index]
        if not can_launch(ship, game):
            continue
        target, best_key = -1, (0.0, 0.0)
        for index in range(len(team)):
            craft, track = team[index], tracks[index, ship_index]
            if track.detected and not _should_hold_fire(craft, track, game):
                key = _compute_priority(craft, track, ship, game), -track.range
                if target < 0 or key > best_key:
                    target, best_key = index, key
        if target >= 0:
            track = tracks[target, ship_index]
            launch_interceptor(target, ship, track, timers[target, ship_index], game, team, rules)


@jitable
def can_launch(ship: Record, game: Record) -> bool:
    return bool(ship.next_launch_at <= game.tick < ship.hit_at)


@jitable
def launch_interceptor(
    target: int,
    ship: Record,
    track: Record,
    timers: Doubles,
    game: Record,
    team: Records,
    rules: Record,
) -> None:
    """`track` and `timers` are those of `ship` on `team[target]`."""
    timers[track.incoming_count] = track.life_cycle
    track.incoming_count += 1
    track.launch += 1
    team[target].incoming_count += 1
    ship.next_launch_at = game.tick + rules.launch_interval
    for index in range(len(team)):
        team[index].period_launches[target] += 1


@jitable
def _should_hold_fire(craft: Record, track: Record, game: Record) -> bool:
    return bool(
        track.period_ticks < game.hold_seconds
        or craft.y < game.hold_altitude
        or craft.incoming_count * game.restraint >= 1
    )


@jitable
def _compute_priority(craft: Record, track: Record, ship: Record, game: Record) -> float:
    closing = compute_closing_speed(craft, track, ship)
    return float(
        game.by_range * track.range / RANGE_UNIT
        + game.by_altitude * craft.y / ALTITUDE_UNIT
        + game.by_closing * closing / CLOSING_UNIT
        + game.by_time * track.period_ticks / TIME_UNIT
        + game.by_shots * craft.incoming_count / SHOTS_UNIT
    )


@jitable
def compute_closing_speed(craft: Record, track: Record, ship: Record) -> float:
    relative_velocity = add_scaled(get_velocity(craft), 1.0, get_ship_velocity(ship), -1.0)
    return -dot(get_offset(craft, ship), relative_velocity) / max(float(track.range), 1e-9)
