"""Every constant of the game, in metres and seconds. All are round, invented numbers."""

import math
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from ringspar.config.model import Config
from ringspar.core.section import Section
from ringspar.game.doctrine import Doctrine

SIDES = AIRCRAFT_SIDE, DEFENCE_SIDE = "aircraft", "defence"
MAX_AIRCRAFT = 8
MAX_FLEET = 4  # ships, and aircraft against them
MAX_RELEASE_ANGLE = 80.0

Distance = Annotated[float, Field(ge=1, le=1e6)]
Speed = Annotated[float, Field(ge=10, le=5000)]
Acceleration = Annotated[float, Field(ge=0.1, le=1000)]
Weight = Annotated[float, Field(ge=0, le=100)]


class RewardConfig(Section):
    """Reward weights. Scores do not depend on them."""

    win: Weight = Field(1, description="reward for a success")
    loss: Weight = Field(0.5, description="penalty for a failure other than the time limit")
    detected: Weight = Field(0.01, description="penalty per tick with any aircraft detected")
    approach: Weight = Field(1, description="potential for each 50 km closed on the release range")
    aim: Weight = Field(1, description="potential for reaching the release altitude and angle")
    release: Weight = Field(0.5, description="potential for a weapon that is on course")
    escape: Weight = Field(0.5, description="potential for then diving under the horizon")


class FleetConfig(Section):
    """Episodes with variable numbers of aircraft and moving ships. Each aircraft is an agent."""

    ships: int = Field(MAX_FLEET, ge=1, le=MAX_FLEET, description="maximum number of ships")
    fewest_aircraft: int = Field(1, ge=1, le=MAX_FLEET, description="minimum number of aircraft")
    formation_radius: float = Field(
        4000, ge=0, le=50_000, description="maximum distance of a ship from the formation's centre"
    )
    formation_speed: float = Field(15, ge=0, le=100, description="the formation's maximum speed")
    shared_share: float = Field(
        0.5, ge=0, le=1, description="fraction of episodes with shared detection"
    )


class GameConfig(Section):
    """The rules' constants and the scored initial conditions. The defaults are `solo`'s."""

    aircraft: int = Field(1, ge=1, le=MAX_AIRCRAFT, description="count; with a fleet, the maximum")
    decoys: int = Field(2, ge=0, le=100, description="decoys on each aircraft")
    ticks_per_decision: int = Field(3, ge=1, le=60, description="ticks per environment step")
    time_limit: int = Field(600, ge=1, le=3600, description="ticks until an episode is truncated")
    max_range: Distance = Field(220_000, description="an aircraft further out fails the episode")

    release_range: Distance = Field(90_000, description="maximum range of a release (D)")
    release_altitude: Distance = Field(2000, description="minimum altitude of a release (H)")
    release_angle: float = Field(
        30, ge=1, le=MAX_RELEASE_ANGLE, description="maximum release angle in degrees (theta)"
    )
    hold_ticks: int = Field(5, ge=1, le=60, description="ticks of straight flight before a release")

    min_speed: Speed = Field(150, description="an aircraft's minimum speed")
    max_speed: Speed = Field(350, description="an aircraft's maximum speed")
    horizontal_acceleration: Acceleration = Field(20, description="limit along north and east")
    vertical_acceleration: Acceleration = Field(10, description="limit up and down")
    min_turn_radius: Distance = Field(3000, description="minimum turn radius")
    min_altitude: Distance = Field(30, description="an aircraft below this is lost")
    max_altitude: Distance = Field(10_000, description="an aircraft above this is lost")

    horizon_factor: float = Field(
        4120, ge=100, le=1e5, description="range of the horizon over the root of altitude (k)"
    )
    detection_range: Distance = Field(130_000, description="maximum range of detection (R0)")
    interceptor_speed: float = Field(1000, ge=100, le=1e4, description="sets the life cycle")
    launch_interval: int = Field(5, ge=1, le=3600, description="minimum ticks between launches")
    lock_time: float = Field(10, ge=0, le=3600, description="time left when an interceptor locks")

    weapon_speed: Speed = Field(300, description="the weapon's constant speed")
    navigation_constant: float = Field(4, ge=1, le=10, description="gain of the weapon's guidance")
    weapon_acceleration: Acceleration = Field(100, description="the weapon's turn limit")
    hit_radius: Distance = Field(50, description="a weapon that passes this close hits")

    start_range: tuple[Distance, Distance] = Field(
        (135_000, 160_000), description="initial ground range of the first aircraft when scored"
    )
    start_altitude: tuple[Distance, Distance] = Field(
        (200, 4000), description="initial altitude of each aircraft when scored"
    )
    start_speed: tuple[Speed, Speed] = Field(
        (200, 300), description="initial speed of each aircraft"
    )
    start_bearing_spread: float = Field(
        0.1, ge=0, le=3.1416, description="radians of bearing within which the others start"
    )
    start_range_spread: float = Field(
        3000, ge=0, le=1e6, description="how much further out the others may start"
    )

    reward: RewardConfig = RewardConfig()
    fleet: FleetConfig | None = None  # if unset, one ship is stationary at the origin
    doctrine: Doctrine | None = None  # if unset, nearest first, or the league's choice

    @model_validator(mode="after")
    def _validate_constants(self) -> Self:
        self._require_order("min_speed", "start_speed", "max_speed")
        self._require_order("min_altitude", "start_altitude", "max_altitude")
        self._require_order("release_altitude", "max_altitude")
        self._require_order("release_altitude", "release_range", "max_range")
        self._require_order("start_range", "max_range")
        radius = self.fleet.formation_radius if self.fleet else 0
        spread = self.start_range_spread if self.aircraft > 1 else 0
        farthest = math.hypot(self.start_range[1] + spread + radius, self.start_altitude[1])
        if farthest > self.max_range:
            raise ValueError(
                f"start_range and start_range_spread must keep aircraft within max_range "
                f"({self.max_range:g}), got a range of up to {farthest:g}"
            )
        if self.max_speed < self.min_speed + 1:
            raise ValueError(
                f"max_speed must be at least min_speed + 1 ({self.min_speed + 1:g}), "
                f"got {self.max_speed:g}"
            )
        acceleration = max(self.horizontal_acceleration, self.vertical_acceleration)
        if 2 * acceleration > self.min_speed:  # one tick could reverse an aircraft
            raise ValueError(
                "horizontal_acceleration and vertical_acceleration must be at most half of "
                f"min_speed ({self.min_speed:g}), got {acceleration:g}"
            )
        return self

    @model_validator(mode="after")
    def _validate_fleet(self) -> Self:
        if self.fleet and not self.fleet.fewest_aircraft <= self.aircraft <= MAX_FLEET:
            raise ValueError(
                f"with a fleet, aircraft must be from fleet.fewest_aircraft "
                f"({self.fleet.fewest_aircraft}) to {MAX_FLEET}, got {self.aircraft}"
            )
        if self.fleet and 2 * self.fleet.formation_speed > self.weapon_speed:
            raise ValueError(
                "fleet.formation_speed must be at most half of weapon_speed "
                f"({self.weapon_speed:g}), got {self.fleet.formation_speed:g}"
            )
        return self

    @property
    def max_ships(self) -> int:
        """Each aircraft has one weapon, so ships never outnumber aircraft."""
        return min(self.fleet.ships, self.aircraft) if self.fleet else 1

    @property
    def max_interceptors(self) -> int:
        """The maximum number in flight from one ship."""
        # A ship may launch at an aircraft that only the far side of its formation detects.
        diameter = 2 * self.fleet.formation_radius if self.fleet else 0
        max_flight_seconds = (self.detection_range + diameter) / self.interceptor_speed
        return math.ceil(max_flight_seconds / self.launch_interval) + 1

    def _require_order(self, *names: str) -> None:
        """The named settings, and both ends of those that are ranges, must not decrease."""
        settings = {name: getattr(self, name) for name in names}
        values = np.hstack(list(settings.values()))
        if (np.diff(values) < 0).any():
            order = " <= ".join(f"{name} {value}" for name, value in settings.items())
            raise ValueError(f"settings must be in rising order, got {order}")


class GameRunConfig(Config):
    default_episode_count: ClassVar[int] = 1000

    game: GameConfig = GameConfig()

    @property
    def side_names(self) -> tuple[str, ...]:
        """The main side is first. The defence is a side only if more than doctrines play it."""
        if self.league.main_side == DEFENCE_SIDE:
            return DEFENCE_SIDE, AIRCRAFT_SIDE
        is_needed = self.league.opponents or self.is_trained(DEFENCE_SIDE)
        return SIDES if is_needed else (AIRCRAFT_SIDE,)

    @property
    def is_scored_against_doctrines(self) -> bool:
        return self.league.main_side != DEFENCE_SIDE and not self.league.opponents

    def is_trained(self, side: str) -> bool:
        return self.league.trained_sides is None or side in self.league.trained_sides

    @model_validator(mode="after")
    def _validate_sides(self) -> Self:
        league = self.league
        for name in (league.main_side, *(league.trained_sides or ())):
            if name not in (None, *SIDES):
                setting = "main_side" if name == league.main_side else "trained_sides"
                raise ValueError(f"league.{setting}: expected {' or '.join(SIDES)}, got {name!r}")
        if self.sides:
            raise ValueError(f"sides must be empty: the game's sides are {' and '.join(SIDES)}")
        if (
            league.main_side == DEFENCE_SIDE
            and self.is_trained(DEFENCE_SIDE)
            and "exposure_ratio" in self.target.metric_thresholds
            and self.metrics["exposure_ratio"].direction == "minimize"
        ):
            raise ValueError(
                "target.exposure_ratio is the aircraft's target, but league.main_side is defence:"
                " set target.exposure_ratio=none"
            )
        return self
