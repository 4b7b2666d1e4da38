"""The defence's view. The player gives one standing order, which every ship follows."""

from pathlib import Path

import numpy as np

from ringspar.envs.traces import sample_side_actions
from ringspar.game.config import DEFENCE_SIDE, GameConfig, GameRunConfig
from ringspar.game.defence_encoding import decode_target
from ringspar.game.play.picture import Snapshot, describe_picture, update_track_numbers
from ringspar.game.replays import RecordingEnv
from ringspar.game.report.episode import KM, Episode
from ringspar.game.report.flights import compute_zone_outlines
from ringspar.game.report.replay import encode_episodes
from ringspar.game.spaces import FIRST_TARGET_CHOICE, HOLD_CHOICE
from ringspar.game.two_sided_env import TwoSidedEnv
from ringspar.play.game import Game
from ringspar.play.page import render_page
from ringspar.play.view import Control, PlayView, ViewState

_ASSETS = Path(__file__).parent / "assets"
_REPORT_ASSETS = Path(__file__).parents[1] / "report/assets"
_HOLD_FIRE = 0  # the orders are the controls: this, each track's number, and then nearest first


class _SnapshotEnv(RecordingEnv):
    def __init__(self, config: GameConfig) -> None:
        super().__init__(config, 1)
        self.snapshots: dict[int, Snapshot] = {}

    def record_tick(self) -> None:
        super().record_tick()
        tick, aircraft, ships = self.games[["tick", "aircraft_count", "ship_count"]][0].item()
        arrays = self.teams[0, :aircraft], self.fleets[0, :ships], self.tracks[0, :aircraft, :ships]
        team, fleet, tracks = map(np.copy, arrays)
        self.snapshots[tick] = Snapshot(tick, team, fleet, tracks, self.timers[0].copy())


class DefenceView(PlayView):
    """A frame is a tick. A step may run ahead of the frames, but never past a ship's decision."""

    instructions = (
        "You see an aircraft only while it is above the horizon. Select a track, and every ship"
        " that detects it launches when it is ready. An interceptor is wasted if its target hides"
        " before the lock. One hit wins."
    )
    speeds, default_speed = (1, 2, 5, 10, 30), 5
    scripts = _REPORT_ASSETS / "views.js", _ASSETS / "defence_view.js"
    stylesheets = _REPORT_ASSETS / "game.css", _ASSETS / "defence_view.css"
    has_replay = True

    def __init__(self, config: GameRunConfig) -> None:
        game, self._config = config.game, config
        self._env = _SnapshotEnv(game)
        self.env = TwoSidedEnv(self._env, DEFENCE_SIDE)
        self.player_agent_count = self.env.agent_count
        self.controls = [
            Control("Hold fire", ("h",)),
            *(Control(f"Track {n}", (str(n),)) for n in range(1, game.aircraft + 1)),
            Control("Nearest first", ("f",)),
        ]
        self._nearest_first = len(self.controls) - 1
        self.settings = {
            "radii": [game.detection_range / KM, game.release_range / KM],
            "zones": compute_zone_outlines(game),
            "interceptor_speed": game.interceptor_speed / KM,
            "extent": {
                "range": 1.04 * max(game.release_range, game.start_range[1]) / KM,
                "altitude": 2 * game.release_altitude / KM,
            },
        }
        # A step of the idle game compiles the kernels, which would otherwise stall the first frame.
        actions, other_actions = sample_side_actions(self.env, np.random.default_rng(0))
        self.env.send_other_sides([other_actions])
        self.env.step(actions)

    def start_game(self, game: Game) -> None:
        self._game, self._tick, self._order = game, 0, _HOLD_FIRE
        self._numbers = update_track_numbers({}, self._env.snapshots[0])

    def press_control(self, index: int) -> None:
        if index in self._list_enabled_orders():
            self._order = index

    def get_interval(self) -> float:
        return 1

    def advance_frame(self) -> bool:
        game, ticks = self._game, self._env.games["tick"]
        while not game.is_done and ticks[0] <= self._tick:
            ships = game.list_acting_agents()
            game.step(np.array([self._select_choice(ships[0])], np.float32) if ships else None)
        self._tick = min(self._tick + 1, int(ticks[0]))
        target = self._get_target()
        self._numbers = update_track_numbers(self._numbers, self._env.snapshots[self._tick])
        if target is not None and target not in self._numbers:  # its number will be reused
            self._order = _HOLD_FIRE
        return game.is_done and self._tick == int(ticks[0])

    def get_state(self) -> ViewState:
        picture = describe_picture(self._env.snapshots[self._tick], self._numbers)
        return ViewState(picture, self._list_enabled_orders(), [self._order])

    def render_replay(self) -> str:
        game = self._config.game
        replay = encode_episodes([("Aircraft", Episode(1, self._env.build_replay(0), game))], game)
        return render_page(
            "Replay",
            _REPORT_ASSETS / "replay.html",
            {"config": self._config, "replay": replay, "targeting": "as you order"},
            [_REPORT_ASSETS / "game.css", _ASSETS / "replay.css"],
            [_REPORT_ASSETS / "views.js", _REPORT_ASSETS / "player.js"],
        )

    def _list_enabled_orders(self) -> list[int]:
        return [_HOLD_FIRE, *sorted(self._numbers.values()), self._nearest_first]

    def _get_target(self) -> int | None:
        """The index of the selected aircraft."""
        return next((i for i, number in self._numbers.items() if number == self._order), None)

    def _select_choice(self, ship: int) -> int:
        if self._order == self._nearest_first:
            return FIRST_TARGET_CHOICE
        if (target := self._get_target()) is None:
            return HOLD_CHOICE
        snapshot = self._env.snapshots[self._tick]
        team, tracks = snapshot.team.view(np.recarray), snapshot.tracks.view(np.recarray)
        choices = range(FIRST_TARGET_CHOICE, FIRST_TARGET_CHOICE + len(team))
        matches = (c for c in choices if decode_target(c, ship, team, tracks) == target)
        return next(matches, HOLD_CHOICE)
