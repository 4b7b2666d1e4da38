"""Rule 3: the hold, the release, and the weapon's flight."""

import math

from ringspar.core.arrays import Doubles
from ringspar.game.compiler import jitable
from ringspar.game.geometry import (
    add_scaled,
    clip,
    compute_aim_cosine,
    dot,
    get_position,
    get_ship_velocity,
    get_velocity,
)
from ringspar.game.state import Record, Vector


@jitable
def can_release(craft: Record, game: Record) -> bool:
    return bool(
        craft.range <= game.release_range
        and craft.y >= game.release_altitude
        and compute_aim_cosine(craft) >= game.release_cosine
    )


@jitable
def advance_hold(craft: Record, game: Record, rules: Record) -> bool:
    """Start or continue a hold, and return whether the weapon is released in this tick."""
    if craft.hold_left:
        craft.hold_left -= 1
        return craft.hold_left == 0 and can_release(craft, game)
    if craft.command_release and not craft.release and can_release(craft, game):
        craft.hold_left = rules.hold_ticks
        craft.hold += 1
    return False


@jitable
def simulate_weapon(
    craft: Record, ship: Record, rules: Record, path: Doubles | None
) -> tuple[int, bool]:
    """The ticks that a weapon released now would fly, and whether it would hit.

    Nothing can disturb a weapon, so its whole flight is known at release. `path`, if given,
    receives its position after each tick; the last is the point at which its flight ends.
    """
    p = get_position(craft)  # relative to the ship
    v, u = get_velocity(craft), get_ship_velocity(ship)
    v = add_scaled(v, rules.weapon_speed / math.sqrt(dot(v, v)), v, 0.0)
    ticks = 0
    while True:
        next_v = _apply_guidance(p, v, u, rules)
        delta = add_scaled(add_scaled(v, 0.5, next_v, 0.5), 1.0, u, -1.0)
        # The fraction of this tick after which the range increases or the altitude is zero.
        fraction = clip(-dot(p, delta) / dot(delta, delta), 0.0, 1.0)
        if p[1] + fraction * delta[1] < 0:
            fraction = clip(p[1] / -delta[1], 0.0, fraction)
        p, v = add_scaled(p, 1.0, delta, fraction), next_v
        if path is not None:
            ship_position = add_scaled((1.0 * ship.x, 0.0, 1.0 * ship.z), 1.0, u, ticks + fraction)
            path[ticks, 0], path[ticks, 1], path[ticks, 2] = add_scaled(p, 1.0, ship_position, 1.0)
        ticks += 1
        is_hit = dot(p, p) <= rules.hit_radius * rules.hit_radius
        if is_hit or not fraction >= 1:
            return ticks, is_hit


@jitable
def _apply_guidance(p: Vector, v: Vector, u: Vector, rules: Record) -> Vector:
    """The velocity after a tick of proportional navigation: N times the line of sight's turn."""
    speed = rules.weapon_speed
    # (p x w) x v / speed², with w the velocity relative to the ship's, u. For a ship at rest, this
    # is the component of the line of sight perpendicular to the velocity.
    w = add_scaled(v, 1.0, u, -1.0)
    across = add_scaled(p, dot(u, v) / (speed * speed) - 1, w, dot(p, v) / (speed * speed))
    magnitude = math.sqrt(dot(across, across))
    if magnitude < 1e-6:
        return v
    sight_rate = speed * magnitude / dot(p, p)
    turn = min(rules.navigation_constant * sight_rate, rules.weapon_acceleration / speed)
    return add_scaled(v, math.cos(turn), across, speed * math.sin(turn) / magnitude)
