"""Initializes a game from its row of parameters, whose layout initial_conditions.py defines."""

import math

from ringspar.core.arrays import Doubles
from ringspar.game import initial_conditions as layout
from ringspar.game.compiler import jitable
from ringspar.game.state import Outcome, Record, Records

_SHARED_SIZE, _AIRCRAFT_SIZE = len(layout.SHARED_PARAMETERS), len(layout.AIRCRAFT_PARAMETERS)
_FLEET_SIZE, _SHIP_SIZE = len(layout.FLEET_PARAMETERS), len(layout.SHIP_PARAMETERS)


@jitable
def initialize_game(
    game: Record, team: Records, rules: Record, row: Doubles, doctrine: Doubles
) -> None:
    """`team` has a record for each of `config.aircraft`."""
    game.outcome, game.first_to_release = Outcome.PLAYING.value, -1
    game.release_range, game.release_altitude = row[0], row[1]
    game.release_angle = math.radians(row[2])
    game.release_cosine = math.cos(game.release_angle)
    game.by_range, game.by_altitude, game.by_closing = doctrine[0], doctrine[1], doctrine[2]
    game.by_time, game.by_shots, game.hold_seconds = doctrine[3], doctrine[4], doctrine[5]
    game.hold_altitude, game.restraint = doctrine[6], doctrine[7]
    for index in range(len(team)):
        _initialize_aircraft(team[index], index, row, rules)
    game.aircraft_count, game.ship_count = len(team), 1


@jitable
def _initialize_aircraft(craft: Record, index: int, row: Doubles, rules: Record) -> None:
    offset = _SHARED_SIZE + index * _AIRCRAFT_SIZE
    ground_range, bearing = row[offset], row[offset + 1]
    if index:
        ground_range += row[_SHARED_SIZE]
        bearing += row[_SHARED_SIZE + 1]
    course, altitude, speed = bearing + row[offset + 2], row[offset + 3], row[offset + 4]
    craft.x, craft.z = ground_range * math.cos(bearing), ground_range * math.sin(bearing)
    craft.vx, craft.vz = -speed * math.cos(course), -speed * math.sin(course)
    craft.y, craft.decoys_left = altitude, rules.decoys


@jitable
def initialize_fleet(game: Record, team: Records, fleet: Records, parameters: Doubles) -> None:
    """Sort the ships across the team's approach, and assign aircraft in the same order."""
    row = parameters[_SHARED_SIZE + len(team) * _AIRCRAFT_SIZE :]
    game.aircraft_count = max(min(int(row[0]), len(team)), 1)
    game.ship_count = max(min(int(row[1]), len(fleet), game.aircraft_count), 1)
    game.shared_detection = row[2] >= 0.5
    north = east = 0.0
    for index in range(game.aircraft_count):
        north += team[index].x
        east += team[index].z

    for ship_index in range(game.ship_count):
        offset = _FLEET_SIZE + ship_index * _SHIP_SIZE
        distance, bearing = row[offset], row[offset + 1]
        ship = fleet[ship_index]
        ship.x, ship.z = distance * math.cos(bearing), distance * math.sin(bearing)
        ship.vx, ship.vz = row[4] * math.cos(row[3]), row[4] * math.sin(row[3])
        # An insertion sort. Ships differ only in position.
        for index in range(ship_index, 0, -1):
            left, right = fleet[index - 1], fleet[index]
            if _get_lateral_key(right, north, east) < _get_lateral_key(left, north, east):
                right.x, right.z, left.x, left.z = left.x, left.z, right.x, right.z

    for index in range(game.aircraft_count):
        rank, key = 0, _get_aircraft_key(team[index], index, north, east)
        for other in range(game.aircraft_count):
            rank += _get_aircraft_key(team[other], other, north, east) < key
        team[index].ship = rank * game.ship_count // game.aircraft_count


@jitable
def _get_lateral_key(body: Record, north: float, east: float) -> tuple[float, float, float]:
    """The offset to the right of the team's approach, then the position to break ties."""
    return body.x * east - body.z * north, 1.0 * body.x, 1.0 * body.z


@jitable
def _get_aircraft_key(craft: Record, index: int, north: float, east: float) -> tuple[float, ...]:
    """The index breaks ties between identical aircraft."""
    across, x, z = _get_lateral_key(craft, north, east)
    return across, x, z, 1.0 * craft.y, 1.0 * craft.vx, 1.0 * craft.vz, 1.0 * index
