"""The data that assets/player.js animates. Lengths are in km."""

import math
from dataclasses import asdict

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.game.config import GameConfig
from ringspar.game.replays import get_arrival_tick
from ringspar.game.report.episode import KM, Episode, sample_ticks, to_km
from ringspar.game.report.flights import compute_extent, compute_zone_outlines
from ringspar.game.report.rollouts import Rollouts
from ringspar.report.style import Json, get_series_color

_MAX_POINTS = 600  # the player interpolates between them


def encode_replays(rollouts: Rollouts, game: GameConfig) -> Json:
    """The final policy's samples, then each earlier policy on the first initial condition."""
    titled = [(f"Episode {episode.number}", episode) for episode in rollouts.samples]
    titled += [(title, episodes[0]) for title, episodes in rollouts.stages.items()][:-1]
    return encode_episodes(titled, game)


def encode_episodes(titled: list[tuple[str, Episode]], game: GameConfig) -> Json:
    return {
        "radii": [game.detection_range / KM, game.release_range / KM],
        "zones": compute_zone_outlines(game),
        "decoys": game.decoys,
        "colors": list(map(get_series_color, range(game.aircraft))),
        "episodes": [_encode_episode(*pair) for pair in titled],
    }


def _encode_episode(title: str, episode: Episode) -> Json:
    replay = episode.replay
    hits = [episode.find_ticks("ship_hit", ship=ship) for ship in range(len(episode.ships))]
    # Weapons outlast the aircraft's last tick. The replay ends early once every ship is hit.
    arrivals = list(map(get_arrival_tick, replay["weapons"]))
    end = max([episode.last_tick, *(map(min, hits) if all(hits) else arrivals)])
    velocities = (episode.ships[:, -1] - episode.ships[:, 0]) / episode.last_tick
    ticks = np.arange(max([end, *arrivals]) + 1)
    ships = episode.ships[:, :1] + velocities[:, None] * ticks[:, None]
    bearing = math.atan2(*episode.positions[0, 0, [2, 0]])

    def encode_track(
        positions: Doubles, ship: int, start: int = 0, count: int = _MAX_POINTS
    ) -> Json:
        """Rotated so that the first aircraft approaches from the right."""
        rows = np.array(sample_ticks(len(positions) - 1, count))
        north, up, east = positions[rows].T
        return {
            "ship": ship,
            "ticks": start + rows,
            "x": to_km(north * math.cos(bearing) + east * math.sin(bearing)),
            "y": to_km(north * math.sin(bearing) - east * math.cos(bearing)),
            "altitude": to_km(up, 3),
            "range": to_km(np.linalg.norm(positions[rows] - ships[ship, start + rows], axis=1)),
        }

    return {
        "title": title,
        "outcome": episode.label.lower(),
        "end": end,
        "extent": compute_extent([episode]),
        "ships": [
            encode_track(positions[: end + 1], index, count=1) | {"hit": hits[index]}
            for index, positions in enumerate(ships)
        ],
        "aircraft": [
            encode_track(positions, replay["aircraft"][index]["ship"])
            | {"detections": episode.find_detections(index)}
            | {key: episode.find_ticks(key, aircraft=index) for key in ("release", "decoy", "hit")}
            for index, positions in enumerate(episode.positions)
        ],
        "weapons": [
            encode_track(np.array(weapon["position"]), weapon["ship"], weapon["t"])
            for weapon in replay["weapons"]
        ],
        "interceptors": list(map(asdict, episode.find_interceptors())),
    }
