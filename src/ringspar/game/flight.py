"""Rule 1: constrain the commanded acceleration to the flight limits, then integrate it."""

import math

from ringspar.game.compiler import jitable
from ringspar.game.geometry import add_scaled, clip, dot, get_inward_direction, get_velocity
from ringspar.game.state import Record, Vector

# Limits are tightened by this fraction of max_speed, which covers rounding to float32.
_ROUNDING_TOLERANCE = 2.0**-21
# Envelope protection plans with this fraction of the available braking. The rest is a reserve.
_PLANNED_BRAKING = 0.92


@jitable
def move_aircraft(craft: Record, rules: Record) -> None:
    a = (0.0, 0.0, 0.0) if craft.hold_left else _protect_envelope(craft, rules)
    vx, vy, vz = get_velocity(craft)
    craft.ax, craft.ay, craft.az = a
    craft.vx, craft.vy, craft.vz = vx + a[0], vy + a[1], vz + a[2]
    craft.x += (vx + craft.vx) / 2
    craft.y += (vy + craft.vy) / 2
    craft.z += (vz + craft.vz) / 2


@jitable
def _protect_envelope(craft: Record, rules: Record) -> Vector:
    """The limited command, adjusted so that the aircraft can level off inside the band."""
    v = get_velocity(craft)
    north, east = get_inward_direction(craft)
    inward, sideways = craft.command_inward, craft.command_sideways
    ax = (inward * north - sideways * east) * rules.horizontal_acceleration
    az = (inward * east + sideways * north) * rules.horizontal_acceleration
    # The height that would be left if this tick ended in level flight, less a margin for the
    # last tick of a pull-out, which is not a whole one.
    margin = rules.vertical_acceleration / 4
    below = craft.y + v[1] / 2 - rules.min_altitude - margin
    above = rules.max_altitude - craft.y - v[1] / 2 - margin

    braking = _PLANNED_BRAKING * _compute_braking(v, rules)
    climb = clip(
        v[1] + craft.command_up * rules.vertical_acceleration,
        -_compute_max_rate(below - margin, braking),
        _compute_max_rate(above - margin, braking),
    )
    a = _limit_acceleration((ax, climb - v[1], az), v, rules)

    # Turning or slowing may have used up what the pull-out needs. Then only it is applied.
    next_v = add_scaled(v, 1.0, a, 1.0)
    braking = _compute_braking(next_v, rules)
    if not -_compute_max_rate(below, braking) <= next_v[1] <= _compute_max_rate(above, braking):
        return _limit_acceleration((0.0, climb - v[1], 0.0), v, rules)
    return a


@jitable
def _compute_braking(v: Vector, rules: Record) -> float:
    """The vertical acceleration that the limits allow all through a pull-out from `v`."""
    level_squared = v[0] * v[0] + v[2] * v[2]
    min_speed_squared = rules.min_speed * rules.min_speed
    turning = max(level_squared, min_speed_squared) / rules.min_turn_radius
    # A steep dive at the minimum speed can only be turned out of, not slowed.
    steepness = clip(level_squared / min_speed_squared, 0.05, 1.0)
    return float(min(rules.vertical_acceleration, turning) * steepness)


@jitable
def _compute_max_rate(distance: float, braking: float) -> float:
    """The greatest w, towards an altitude limit, with w/2 + w²/(2·braking) <= distance."""
    if distance < 0:
        return distance
    return math.sqrt(braking * (braking / 4 + 2 * distance)) - braking / 2


@jitable
def _limit_acceleration(command: Vector, v: Vector, rules: Record) -> Vector:
    """An acceleration near `command` that keeps the limits on each axis, the speed and the turn."""
    tolerance = _ROUNDING_TOLERANCE * rules.max_speed
    level = rules.horizontal_acceleration - tolerance
    vertical = rules.vertical_acceleration - tolerance
    a = (
        clip(command[0], -level, level),
        clip(command[1], -vertical, vertical),
        clip(command[2], -level, level),
    )
    speed = math.sqrt(dot(v, v))
    min_speed, max_speed = rules.min_speed + tolerance, rules.max_speed - tolerance
    along = dot(a, v) / speed
    across = add_scaled(a, 1.0, v, -along / speed)
    forward = clip(speed + along, min_speed, max_speed)

    # Bounding the turn's tangent bounds its angle. The second bound keeps `forward` above the
    # minimum speed when the velocity is shortened below.
    tangent = min(
        (speed + forward) / (2 * rules.min_turn_radius),
        math.sqrt(max_speed * max_speed - min_speed * min_speed) / min_speed,
    )
    requested = math.sqrt(dot(across, across))
    sideways = clip(forward * tangent - tolerance, 0.0, requested)
    next_v = add_scaled(v, forward / speed, across, sideways / requested if requested > 0 else 0.0)
    scale = min(1.0, max_speed / math.sqrt(forward * forward + sideways * sideways))
    a = add_scaled(next_v, scale, v, -1.0)

    # Those steps may have pushed an axis back out. Any fraction of `a` keeps the other limits.
    excess = max(max(abs(a[0]), abs(a[2])) / level, max(abs(a[1]) / vertical, 1.0))
    return a[0] / excess, a[1] / excess, a[2] / excess
