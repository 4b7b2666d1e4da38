"""The names of the observation features and actions. docs/game.md explains each."""

from ringspar.core.spaces import Spaces
from ringspar.game.config import MAX_FLEET, GameConfig

AIRCRAFT_ACTIONS = ("inward", "up", "sideways", "release", "decoy")

AIRCRAFT_FEATURES = (
    "inward_speed",
    "climb_rate",
    "sideways_speed",
    "inward_acceleration",
    "up_acceleration",
    "sideways_acceleration",
    "altitude",
    "range",
    "release_angle",
    "range_margin",
    "close_range_margin",
    "altitude_margin",
    "angle_margin",
    "horizon_margin",
    "time_detected",
    "threat",
    "survival_rate",
    "hold",
    "lead",
    "approach",
    "detected",
    "fire",
    "back",
)
TEAM_FEATURES = ("weapon_on_course", "launch_wait")

# Against fleets, each aircraft has a row of PILOT_FEATURES.
SHIP_FEATURES = ("afloat", "nearer", "launch_wait", "detects")
PARTNER_FEATURES = (
    "present",
    "same_ship",
    "ship_targeted",
    "lead",
    "close_range_margin",
    "altitude",
    "climb_rate",
    "horizon_margin",
    "threat",
)
PILOT_FEATURES = (
    *TEAM_FEATURES,
    *AIRCRAFT_FEATURES,
    *(f"ship_{slot}_{name}" for slot in range(MAX_FLEET) for name in SHIP_FEATURES),
    *(f"partner_{slot}_{name}" for slot in range(MAX_FLEET - 1) for name in PARTNER_FEATURES),
)

# A ship's row: FORMATION_FEATURES, and TRACK_FEATURES for each of `config.aircraft`.
FORMATION_FEATURES = ("other_ships", "ready_ships", "launch_wait", "shared_detection")
TRACK_FEATURES = (
    "present",
    "detected",
    "range_margin",
    "extra_range",
    "nearer_ship",
    "altitude",
    "climb_rate",
    "closing_speed",
    "horizon_margin",
    "time_detected",
    "life_cycle",
    "interceptors",
    "threat",
)

# A ship holds fire for one tick, or until it detects an aircraft with no interceptor on it. Each
# further choice launches at the aircraft in one slot.
HOLD_CHOICE, WAIT_CHOICE, FIRST_TARGET_CHOICE = range(3)

# Every feature is clipped to this magnitude.
FEATURE_LIMIT = 4.0


def get_game_spaces(config: GameConfig) -> Spaces:
    if config.fleet:
        return Spaces.create_flat(len(PILOT_FEATURES), len(AIRCRAFT_ACTIONS))
    return Spaces.create_flat(
        len(TEAM_FEATURES) + config.aircraft * len(AIRCRAFT_FEATURES),
        config.aircraft * len(AIRCRAFT_ACTIONS),
    )


def get_defence_spaces(config: GameConfig) -> Spaces:
    size = len(FORMATION_FEATURES) + config.aircraft * len(TRACK_FEATURES)
    return Spaces.create_flat(size, 0, (FIRST_TARGET_CHOICE + config.aircraft,))
