"""Records episodes tick by tick, as JSON-serializable objects. docs/game.md gives the format."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ringspar.core.arrays import Ints
from ringspar.core.episodes import Episodes, concatenate_episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.envs.players import Opponent
from ringspar.evaluation.job import EvaluationJob
from ringspar.game import kernels
from ringspar.game.config import AIRCRAFT_SIDE, GameConfig
from ringspar.game.doctrine import DOCTRINE_PARAMETERS
from ringspar.game.env import GameEnv
from ringspar.game.initial_conditions import get_parameter_limits
from ringspar.game.state import AIRCRAFT_EVENTS, TRACK_EVENTS, Outcome, Records
from ringspar.game.two_sided_env import TwoSidedEnv
from ringspar.policy.inference import Policy

FORMAT = 1
_HISTORY_BYTES = 32 * 2**20

Json = dict[str, Any]


def record_replays(
    policy: Policy,
    config: GameConfig,
    conditions: InitialConditions,
    write: Callable[[Json], Any],
    opponents: Mapping[int, Opponent] = {},
    main_side: str = AIRCRAFT_SIDE,
) -> Episodes:
    """Run an episode for each initial condition, and pass its replay to `write`, in order."""
    names = (*get_parameter_limits(config), *(() if opponents else DOCTRINE_PARAMETERS))
    size = max(1, min(len(conditions), _HISTORY_BYTES // RecordingEnv(config, 1).history_bytes))
    env, results = RecordingEnv(config, size), []
    played_env = TwoSidedEnv(env, main_side) if opponents else env
    for offset in range(0, len(conditions), size):
        batch = conditions[offset : offset + size]
        results.append(episodes := EvaluationJob(policy, played_env, batch, opponents).run())
        for slot, seed in enumerate(batch.seeds.tolist()):
            parameters = dict(zip(names, batch.parameters[slot].tolist(), strict=False))
            header = {"format": FORMAT, "seed": seed, "start": parameters}
            write(header | {"return": float(episodes.returns[slot])} | env.build_replay(slot))
    return concatenate_episodes(results)


class RecordingEnv(GameEnv):
    """The same game, stepped a tick at a time so that each tick's state can be recorded."""

    def __init__(self, config: GameConfig, size: int) -> None:
        super().__init__(config, size)
        self._history_buffers = [  # [slot, tick, bytes], of teams, fleets and tracks
            np.zeros((size, config.time_limit + 1, rows.shape[1]), np.uint8)
            for rows in self._byte_rows[1:]
        ]
        self.history_bytes = sum(buffer.nbytes for buffer in self._history_buffers)

    def reset(self, slots: Ints, initial_conditions: InitialConditions) -> None:
        super().reset(slots, initial_conditions)
        self.record_tick()

    def run_ticks(self, kernel: Callable[..., None], *arguments: Any) -> None:
        for _ in range(self.config.ticks_per_decision):
            kernel(*arguments, 1)
            self.record_tick()

    def record_tick(self) -> None:
        for buffer, current in zip(self._history_buffers, self._byte_rows[1:], strict=True):
            buffer[np.arange(self.size), self.games["tick"]] = current

    def _get_history(self, slot: int) -> tuple[Records, Records, Records]:
        """One game's team, fleet and tracks, each with the tick as its first axis."""
        ticks, aircraft, ships = self.games[["tick", "aircraft_count", "ship_count"]][slot].item()
        arrays = self.teams, self.fleets, self.tracks
        team, fleet, tracks = (
            buffer[slot, : ticks + 1].view(records.dtype).reshape(-1, *records.shape[1:])
            for buffer, records in zip(self._history_buffers, arrays, strict=True)
        )
        return team[:, :aircraft], fleet[:, :ships], tracks[:, :aircraft, :ships]

    def build_replay(self, slot: int) -> Json:
        game, (team, fleet, tracks) = self.games[slot], self._get_history(slot)
        are_weapons_complete = game["outcome"] in (Outcome.SUCCESS, Outcome.WEAPON_MISSED)
        end_tick = math.inf if are_weapons_complete else int(game["tick"])
        events = _extract_events(team, tracks)
        releases = (event for event in events if event["kind"] == "release")
        weapons = [self._trace_weapon(team, fleet, release, end_tick) for release in releases]
        hits = sorted((weapon for weapon in weapons if weapon["hit"]), key=get_arrival_tick)
        for ship in dict.fromkeys(weapon["ship"] for weapon in hits):
            first = next(weapon for weapon in hits if weapon["ship"] == ship)
            events.append(_make_event(get_arrival_tick(first), "ship_hit", first["aircraft"], ship))
        events.sort(key=lambda event: event["t"])
        metrics = self.get_results(np.array([slot])).metrics
        [exposure_ratio], [drawn_fire] = metrics["exposure_ratio"], metrics["drawn_fire"]
        ship_positions = np.stack([fleet["x"], np.zeros(fleet.shape), fleet["z"]]).T
        return {
            "outcome": self.get_outcome(slot),
            "exposure_ratio": None if math.isnan(exposure_ratio) else float(exposure_ratio),
            "drawn_fire": None if math.isnan(drawn_fire) else int(drawn_fire),
            "aircraft": [
                {
                    "position": _stack_fields(craft, "x", "y", "z"),
                    "velocity": _stack_fields(craft, "vx", "vy", "vz"),
                    "detected": craft["detected"].tolist(),
                    "ship": int(craft["ship"][0]),
                }
                for craft in team.T
            ],
            "ships": [{"position": positions} for positions in ship_positions.tolist()],
            "weapons": weapons,
            "events": events,
        }

    def _trace_weapon(self, team: Records, fleet: Records, release: Json, end_tick: float) -> Json:
        """The weapon of a release, as far as it has flown when the episode ends."""
        t, aircraft, ship = release["t"], release["aircraft"], release["ship"]
        craft = team[t, [aircraft]]
        ends_at = int(craft["weapon_ends_at"][0])
        path = np.empty((ends_at - t, 3))
        kernels.trace_weapon(craft, fleet[t, [ship]], self.rules, path)
        positions = path[: int(min(ends_at, end_tick)) - t].astype(np.float32)
        return {
            "aircraft": aircraft,
            "ship": ship,
            "t": t,
            "hit": bool(craft["weapon_hits"][0]) and ends_at <= end_tick,
            "position": _stack_fields(craft, "x", "y", "z") + positions.tolist(),
        }


def get_arrival_tick(weapon: Json) -> int:
    return int(weapon["t"] + len(weapon["position"]) - 1)


def _extract_events(team: Records, tracks: Records) -> list[Json]:
    """An event for each increment of a counter, in the order of the ticks and then of the rules."""
    # An aircraft's own events are about its own ship.
    is_own_ship = team["ship"][..., np.newaxis] == np.arange(tracks.shape[2])
    counters = {kind: team[kind][..., np.newaxis] * is_own_ship for kind in AIRCRAFT_EVENTS}
    counters |= {kind: tracks[kind] for kind in TRACK_EVENTS}
    kinds = list(counters)
    increments = np.diff(np.stack(list(counters.values()), axis=1), axis=0, prepend=0)
    events = []
    for t, kind, aircraft, ship in np.argwhere(increments):
        for _ in range(increments[t, kind, aircraft, ship]):
            event = _make_event(t, kinds[kind], aircraft, ship)
            if event["kind"] == "launch":
                event["time_left"] = float(tracks[t, aircraft, ship]["life_cycle"])
            events.append(event)
    return events


def _make_event(t: int, kind: str, aircraft: int, ship: int) -> Json:
    return {"t": int(t), "kind": kind, "aircraft": int(aircraft), "ship": int(ship)}


def _stack_fields(records: Records, *names: str) -> Any:
    return np.stack([records[name] for name in names], axis=1).tolist()
