"""The initial conditions: the scored region, and easier regions for training.

A row of parameters holds SHARED_PARAMETERS, then AIRCRAFT_PARAMETERS for each aircraft. The first
aircraft's range and bearing are from the origin; those of the others are added to the first's.
Bearings and headings are in radians, and a heading of 0 points at the origin. Against fleets,
FLEET_PARAMETERS follow, and SHIP_PARAMETERS for each ship. A row may end with a doctrine.
"""

import math

from ringspar.core.initial_conditions import Categorical, InitialConditionSpace, Region
from ringspar.game.config import MAX_RELEASE_ANGLE, FleetConfig, GameConfig

SHARED_PARAMETERS = ("release_range", "release_altitude", "release_angle")
AIRCRAFT_PARAMETERS = ("range", "bearing", "heading", "altitude", "speed")
FLEET_PARAMETERS = ("aircraft", "ships", "shared_detection", "course", "ship_speed")
SHIP_PARAMETERS = ("ship_distance", "ship_bearing")
_FOLLOWER_PARAMETERS = ("extra_range", "extra_bearing", *AIRCRAFT_PARAMETERS[2:])

Bounds = tuple[float, float]

# Multiples of the release range. A longer one is easier: interceptors take longer to arrive.
_RELEASE_BANDS = {"exact": (1.0, 1.0), "longer": (1.0, 1.25), "longest": (1.25, 1.55)}
_ANY_ANGLE = (-math.pi, math.pi)


def build_initial_condition_space(config: GameConfig) -> InitialConditionSpace:
    release_range = config.release_range, config.release_range
    scored = _build_region(
        "scored", config, release_range, config.start_range, _ANY_ANGLE, config.start_altitude
    )
    names, regions = tuple(get_parameter_limits(config)), (scored, *_build_training_regions(config))
    if not config.fleet:
        return InitialConditionSpace(names, regions)
    count_pairs = tuple(
        (aircraft, ships)
        for aircraft in range(config.fleet.fewest_aircraft, config.aircraft + 1)
        for ships in range(1, min(aircraft, config.max_ships) + 1)
    )
    shared_fraction = config.fleet.shared_share
    categoricals = (
        Categorical(("aircraft", "ships"), count_pairs, (1,) * len(count_pairs)),
        Categorical(("shared_detection",), ((1,), (0,)), (shared_fraction, 1 - shared_fraction)),
    )
    return InitialConditionSpace(names, regions, categoricals=categoricals)


def get_parameter_limits(config: GameConfig) -> dict[str, Bounds]:
    """Each initial-condition parameter in column order, with its valid range."""
    distance, angle = (1.0, config.max_range), (-math.inf, math.inf)
    altitude = (config.min_altitude, config.max_altitude)
    flight = [angle, angle, altitude, (config.min_speed, config.max_speed)]
    names = [*SHARED_PARAMETERS, *AIRCRAFT_PARAMETERS]
    limits = [distance, (1.0, config.max_altitude), (1.0, MAX_RELEASE_ANGLE), distance, *flight]
    for index in range(1, config.aircraft):
        names += [f"{name}_{index}" for name in _FOLLOWER_PARAMETERS]
        limits += [(-config.max_range, config.max_range), *flight]
    if config.fleet:
        names += FLEET_PARAMETERS
        names += [f"{name}_{ship}" for ship in range(config.max_ships) for name in SHIP_PARAMETERS]
        limits += [(1, config.aircraft), (1, config.max_ships), (0, 1)]
        limits += _get_formation_bounds(config.fleet, config.max_ships, angle)
    return dict(zip(names, limits, strict=True))


def _get_formation_bounds(fleet: FleetConfig, ship_count: int, angle: Bounds) -> list[Bounds]:
    """The bounds of the formation's course and speed, and of each ship's position in it."""
    return [angle, (0, fleet.formation_speed), *[(0, fleet.formation_radius), angle] * ship_count]


def _build_training_regions(config: GameConfig) -> list[Region]:
    """Each band of release ranges, from four stages of a flight: the last first."""
    height = config.release_altitude
    stages = {  # ground range past the release range, maximum heading, altitude
        "high": ((-5_000, 5_000), 0.5, (0.6 * height, 1.3 * height)),
        "near": ((-3_000, 12_000), 0.7, (0, 0.6 * height)),
        "low": ((3_000, 20_000), 0.7, (0, 0.1 * height)),
        "middle": ((10_000, 45_000), 1.5, (0, height)),
    }
    # The scored region is validated to lie inside the game's area.
    ground_limits = (1, config.start_range[1])
    regions = []
    for band, (min_factor, max_factor) in _RELEASE_BANDS.items():
        shortest, longest = min_factor * config.release_range, max_factor * config.release_range
        if band != "exact" and longest > config.detection_range:
            continue  # a release from beyond detection teaches nothing about the escape
        for stage, ((nearest, furthest), heading, altitude) in stages.items():
            ground_range = _clip_bounds((shortest + nearest, longest + furthest), ground_limits)
            altitude = _clip_bounds(altitude, (config.min_altitude, config.max_altitude))
            bounds = (shortest, longest), ground_range, (-heading, heading), altitude
            regions.append(_build_region(f"{band}-{stage}", config, *bounds))
    return regions


def _build_region(
    name: str,
    config: GameConfig,
    release_range: Bounds,
    ground_range: Bounds,
    heading: Bounds,
    altitude: Bounds,
) -> Region:
    flight = [heading, altitude, config.start_speed]
    spread = config.start_bearing_spread
    bounds = [
        release_range,
        (config.release_altitude, config.release_altitude),
        (config.release_angle, config.release_angle),
        ground_range,
        _ANY_ANGLE,
        *flight,
        *[(0, config.start_range_spread), (-spread, spread), *flight] * (config.aircraft - 1),
    ]
    if config.fleet:
        bounds += [(0, 1)] * 3  # placeholders for the categorical parameters
        bounds += _get_formation_bounds(config.fleet, config.max_ships, _ANY_ANGLE)
    low, high = zip(*bounds, strict=True)
    return Region(name, tuple(map(float, low)), tuple(map(float, high)))


def _clip_bounds(bounds: Bounds, limits: Bounds) -> Bounds:
    low, high = (min(max(bound, limits[0]), limits[1]) for bound in bounds)
    return low, high
