"""Vector arithmetic, and an aircraft's position relative to the ships."""

import math

from ringspar.game.compiler import jitable
from ringspar.game.state import Record, Vector


@jitable
def get_offset(craft: Record, ship: Record) -> Vector:
    # Multiplying widens float32 to float64, which float() does not do in compiled code.
    return 1.0 * craft.x - ship.x, 1.0 * craft.y, 1.0 * craft.z - ship.z


@jitable
def get_position(craft: Record) -> Vector:
    """Relative to its assigned ship, as of the last detection."""
    return craft.north, 1.0 * craft.y, craft.east


@jitable
def get_ship_velocity(ship: Record) -> Vector:
    return 1.0 * ship.vx, 0.0, 1.0 * ship.vz


@jitable
def get_velocity(craft: Record) -> Vector:
    return 1.0 * craft.vx, 1.0 * craft.vy, 1.0 * craft.vz


@jitable
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jitable
def add_scaled(a: Vector, a_weight: float, b: Vector, b_weight: float) -> Vector:
    return (
        a[0] * a_weight + b[0] * b_weight,
        a[1] * a_weight + b[1] * b_weight,
        a[2] * a_weight + b[2] * b_weight,
    )


@jitable
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value


@jitable
def get_inward_direction(craft: Record) -> tuple[float, float]:
    """The horizontal unit vector (north, east) to its ship; north if directly above it."""
    x, _, z = get_position(craft)
    ground_range = math.sqrt(x * x + z * z)
    return (-x / ground_range, -z / ground_range) if ground_range > 0 else (1.0, 0.0)


@jitable
def compute_aim_cosine(craft: Record) -> float:
    """Cosine of the angle between the velocity and the line to its ship."""
    v = get_velocity(craft)
    return -dot(get_position(craft), v) / max(float(craft.range) * math.sqrt(dot(v, v)), 1e-9)
