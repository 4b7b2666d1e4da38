"""Rule 2: which aircraft each ship detects (Eq. 1), and for how many consecutive ticks."""

import math

from ringspar.game.compiler import jitable
from ringspar.game.config import MAX_AIRCRAFT
from ringspar.game.geometry import dot, get_offset
from ringspar.game.state import Record, Records


@jitable
def update_detection(
    craft: Record, tracks: Records, game: Record, fleet: Records, rules: Record
) -> None:
    """`tracks` has each ship's record of this aircraft."""
    craft.detected, nearest_range = False, math.inf
    for ship_index in range(len(fleet)):
        ship, track = fleet[ship_index], tracks[ship_index]
        p = get_offset(craft, ship)
        range_squared = dot(p, p)
        track.range = math.sqrt(range_squared)
        if ship_index == craft.ship:
            craft.north, craft.east, craft.range = p[0], p[2], track.range
        track.detected = (
            range_squared <= rules.horizon_factor * rules.horizon_factor * p[1]
            and range_squared <= rules.detection_range * rules.detection_range
            and is_ship_active(ship, game)
        )
        craft.detected |= track.detected
        if is_ship_active(ship, game):
            nearest_range = min(nearest_range, track.range)
    for ship_index in range(len(fleet)):
        track = tracks[ship_index]
        if game.shared_detection and is_ship_active(fleet[ship_index], game):
            track.detected = craft.detected
        _update_period(track, track.range, rules)
    craft.nearest_range = nearest_range if nearest_range < math.inf else craft.range
    _update_period(craft, craft.nearest_range, rules)
    if craft.period_ticks == 1:
        for other in range(MAX_AIRCRAFT):
            craft.period_launches[other] = 0


@jitable
def is_ship_active(ship: Record, game: Record) -> bool:
    return bool(game.tick <= ship.hit_at)  # in the tick of the hit, detection comes first


@jitable
def _update_period(record: Record, distance: float, rules: Record) -> None:
    """`record` is a track (detection by one ship) or an aircraft (by any ship)."""
    if not record.detected:
        record.period_ticks = 0
        return
    if record.period_ticks == 0:
        record.life_cycle = distance / rules.interceptor_speed
    record.period_ticks += 1


@jitable
def get_horizon_margin(craft: Record, rules: Record) -> float:
    """The nearest ship has the lowest horizon."""
    distance = craft.nearest_range
    return float(craft.y - distance * distance / (rules.horizon_factor * rules.horizon_factor))
