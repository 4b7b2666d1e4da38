"""What the ships see at one tick: themselves and the detected aircraft. Lengths are in km."""

from typing import Any, NamedTuple

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.game.report.episode import KM
from ringspar.game.state import Records


class Snapshot(NamedTuple):
    """One game's whole state, most of which the defence cannot see."""

    tick: int
    team: Records
    fleet: Records
    tracks: Records
    timers: Doubles


def update_track_numbers(numbers: dict[int, int], snapshot: Snapshot) -> dict[int, int]:
    """By the index of each detected aircraft: the lowest number that was free when it appeared.

    An index would reveal which aircraft has reappeared, and that those before it exist.
    """
    team = snapshot.team
    detected = sorted(np.flatnonzero(team["detected"]).tolist(), key=team["nearest_range"].item)
    kept = {index: numbers[index] for index in detected if index in numbers}
    free_numbers = (number for number in range(1, len(team) + 1) if number not in kept.values())
    return {index: kept.get(index) or next(free_numbers) for index in detected}


def describe_picture(snapshot: Snapshot, numbers: dict[int, int]) -> dict[str, Any]:
    tick = snapshot.tick
    ships = [
        _get_position(ship)
        | {
            "is_afloat": bool(tick < ship["hit_at"]),
            "launch_wait": max(int(ship["next_launch_at"]) - tick, 0),
        }
        for ship in snapshot.fleet
    ]
    indices = sorted(numbers, key=numbers.__getitem__)
    tracks = [{"number": numbers[index]} | _describe_track(snapshot, index) for index in indices]
    return {"tick": tick, "ships": ships, "tracks": tracks}


def _describe_track(snapshot: Snapshot, index: int) -> dict[str, Any]:
    craft = snapshot.team[index]
    interceptors = [
        {"ship": ship, "seconds": seconds, "is_locked": bool(rank < track["locked_count"])}
        for ship, track in enumerate(snapshot.tracks[index])
        for rank, seconds in enumerate(
            snapshot.timers[index, ship, : track["incoming_count"]].tolist()
        )
    ]
    return _get_position(craft) | {
        "altitude": float(craft["y"]) / KM,
        "range": float(craft["nearest_range"]) / KM,
        "course": float(np.arctan2(craft["vz"], craft["vx"])),
        "climb_rate": float(craft["vy"]),
        "detected_seconds": int(craft["period_ticks"]),
        "interceptors": interceptors,
    }


def _get_position(record: Any) -> dict[str, Any]:
    return {"east": float(record["z"]) / KM, "north": float(record["x"]) / KM}
