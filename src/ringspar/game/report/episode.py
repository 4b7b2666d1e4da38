"""Reads trajectories, detection intervals and interceptors from a replay."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.game.config import GameConfig

KM = 1000
OUTCOMES = {  # label and description
    "success": ("Won", "Every ship was destroyed and every aircraft escaped."),
    "shot_down": ("Shot down", "An aircraft stayed detected until an interceptor arrived."),
    "left_altitude_band": ("Left the altitude band", "An aircraft flew too low or high."),
    "out_of_range": ("Out of range", "An aircraft flew out of the game's area."),
    "weapon_missed": ("Weapon missed", "The aircraft escaped, but a ship was not hit."),
    "time_limit": ("Ran out of time", "The time limit came before a release and an escape."),
}


class Escape(NamedTuple):
    """A row of the paper's Table 1."""

    seconds: float
    life_cycle: float

    @property
    def ratio(self) -> float:
        return self.seconds / self.life_cycle


@dataclass
class Interceptor:
    aircraft: int
    ship: int
    launch: int  # this and the next three are ticks
    arrival: float
    lock: int | None = None
    end: int | None = None
    outcome: str | None = None  # "void", "decoy" or "hit"; None if still in flight


@dataclass(frozen=True)
class Episode:
    number: int  # of its initial condition, from 1
    replay: dict[str, Any]
    game: GameConfig

    @property
    def label(self) -> str:
        return OUTCOMES[self.replay["outcome"]][0]

    @property
    def is_win(self) -> bool:
        return bool(self.replay["outcome"] == "success")

    @property
    def last_tick(self) -> int:
        return len(self.positions[0]) - 1

    @cached_property
    def positions(self) -> Doubles:
        """[aircraft, tick, axis], in metres north, up and east of the origin."""
        return np.array([aircraft["position"] for aircraft in self.replay["aircraft"]])

    @cached_property
    def ships(self) -> Doubles:
        """[ship, tick, axis], likewise."""
        return np.array([ship["position"] for ship in self.replay["ships"]])

    @cached_property
    def ranges(self) -> Doubles:
        """[aircraft, tick], from each aircraft's target."""
        targets = self.ships[[aircraft["ship"] for aircraft in self.replay["aircraft"]]]
        return np.asarray(np.linalg.norm(self.positions - targets, axis=2))

    def find_ticks(self, kind: str, **keys: int) -> list[int]:
        """The ticks of the events that match, for example, `aircraft=0`."""
        pattern = (keys | {"kind": kind}).items()
        return [event["t"] for event in self.replay["events"] if pattern <= event.items()]

    def find_detections(self, aircraft: int) -> list[list[int]]:
        """The first tick of each detection interval, and the tick after its last."""
        detected = np.array(self.replay["aircraft"][aircraft]["detected"], dtype=np.int64)
        return np.flatnonzero(np.diff(detected, prepend=0, append=0)).reshape(-1, 2).tolist()

    def find_escape(self) -> Escape | None:
        """The detection interval of the first release, which is empty if it was undetected."""
        if not self.replay["weapons"]:
            return None
        aircraft, tick = (self.replay["weapons"][0][key] for key in ("aircraft", "t"))
        intervals = (pair for pair in self.find_detections(aircraft) if pair[0] <= tick < pair[1])
        start, stop = next(intervals, (tick, tick))
        # The life cycle is that of the nearest intact ship.
        hits = (self.find_ticks("ship_hit", ship=ship) for ship in range(len(self.ships)))
        ships = self.ships[[min(ticks, default=start) >= start for ticks in hits], start]
        ranges = np.linalg.norm(self.positions[aircraft, start] - ships, axis=1)
        distance = float(min(ranges, default=self.ranges[aircraft, start]))
        return Escape(stop - start, distance / self.game.interceptor_speed)

    def find_interceptors(self) -> list[Interceptor]:
        """In launch order. An event names only aircraft and ship; the rules identify the rest."""
        launched: list[Interceptor] = []
        for event in self.replay["events"]:
            kind, tick, pair = event["kind"], event["t"], (event["aircraft"], event["ship"])
            active = (shot for shot in launched if (shot.aircraft, shot.ship) == pair)
            active = (shot for shot in active if shot.end is None)
            if kind == "launch":
                launched.append(Interceptor(*pair, tick, tick + event["time_left"]))
            elif kind == "lock":
                next(shot for shot in active if shot.lock is None).lock = tick
            elif kind in ("void", "decoy", "hit"):
                candidates = (shot for shot in active if (shot.lock is None) == (kind == "void"))
                ended = min(candidates, key=lambda shot: shot.arrival)
                ended.end, ended.outcome = tick, kind
        return launched


def sample_ticks(last_tick: int, max_count: int) -> list[int]:
    """At most `max_count` evenly spaced ticks from 0, and `last_tick`."""
    return [*range(0, last_tick, math.ceil(max(last_tick, 1) / max_count)), last_tick]


def to_km(metres: Doubles, digits: int = 2) -> Doubles:
    return (metres / KM).round(digits)
