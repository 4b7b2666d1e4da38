"""A player's series of games: the level, the score, pausing and recording. It has no clock."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ringspar.core.initial_conditions import InitialConditionSpace, SeedStream
from ringspar.errors import RingsparError
from ringspar.play import messages
from ringspar.play.game import Game, Outcome
from ringspar.play.levels import ADAPTIVE, AdaptiveLevel, LevelMenu
from ringspar.play.view import PlayView, ViewState

log = logging.getLogger(__name__)


class Session:
    """A game that fails ends with `error`, and the player can start the next."""

    error: str | None

    _game: Game
    _outcome: Outcome | None
    _recording: Path | None

    def __init__(
        self,
        view: PlayView,
        menu: LevelMenu,
        space: InitialConditionSpace,
        seed: int,
        recordings_directory: Path,
    ) -> None:
        self.view, self.menu, self._space, self._seed = view, menu, space, seed
        self._recordings_directory = recordings_directory
        self._adaptive = AdaptiveLevel(menu.ranked_names)
        self._selected_level, self._speed = menu.initial, view.default_speed
        self._score = Counter[Outcome]()
        self._game_count = 0
        self._start_game()
        self.get_state()
        if self.error:
            raise RingsparError(self.error)

    def handle_message(self, message: messages.Message) -> None:
        match message:
            case messages.ControlMessage(control=index):
                if index >= (count := len(self.view.controls)):
                    raise messages.MessageError(f"control must be less than {count}")
                if message.type == "release":
                    self.view.release_control(index)
                elif not self._is_over:
                    self.view.press_control(index)
            case messages.SpeedMessage(speed=speed):
                if speed not in self.view.speeds:
                    raise messages.MessageError("speed must be one that the page offers")
                self._speed = speed
            case messages.LevelMessage(level=level):
                if level not in self.menu.names:
                    raise messages.MessageError("level must be one that the page offers")
                self._selected_level = level
                if not (self._is_over or self._game.has_player_acted):
                    self._start_game()
            case messages.CommandMessage(type="new_game"):
                if self.save_game():  # otherwise the page shows the error first
                    self._start_game()
            case messages.CommandMessage(type="pause"):
                self.pause_game()
            case messages.CommandMessage(type="resume"):
                self._is_paused = False

    def pause_game(self) -> None:
        """It releases every control, since a page that is gone cannot."""
        self._is_paused = bool(self.view.speeds)
        for index in range(len(self.view.controls)):
            self.view.release_control(index)

    def get_interval(self) -> float | None:
        """Seconds between the last frame and the next, or None until a message arrives."""
        interval = None if self._is_paused or self._is_over else self.view.get_interval()
        return interval and interval / self._speed

    def advance_frame(self) -> None:
        self._has_started = True
        with self._end_game_on_error():
            if self.view.advance_frame():
                self._is_over = True
                if outcome := self._game.take_outcome():
                    self._outcome = outcome
                    self._score[outcome] += 1
                    if self._is_adaptive:
                        self._adaptive.record_outcome(outcome)
                self.save_game()

    def save_game(self) -> bool:
        """False if it fails. An unfinished game is saved as truncated; a second call is a no-op."""
        try:
            self._recording = self._game.recorder.save_game() or self._recording
        except RingsparError as error:
            self._is_over, self.error = True, f"game {self._game_count} was not saved: {error}"
            log.warning("%s", self.error)
            return False
        return True

    def get_state(self) -> dict[str, Any]:
        view_state = ViewState(None, (), ())
        with self._end_game_on_error():
            view_state = self.view.get_state()
        if self._is_over:
            phase, view_state = "over", view_state._replace(enabled=())
        elif self._is_paused:
            phase = "paused" if self._has_started else "ready"
        else:
            phase = "waiting" if self.view.get_interval() is None else "running"
        return view_state._asdict() | {
            "game": self._game_count,
            "phase": phase,
            "speed": self._speed,
            "level": self._level,
            "selected_level": self._selected_level,
            "score": self._score,
            "outcome": self._outcome,
            # A view may show a frame later than its step, so the return could reveal the future.
            "return": self._game.episode_return if self._is_over else None,
            "recording": self._recording and str(self._recording),
            "has_replay": self.has_replay,
            "error": self.error,
        }

    @property
    def has_replay(self) -> bool:
        """Never during a game, because a replay shows what the player's side cannot see."""
        return self.view.has_replay and self._is_over and self._game.is_done

    def _start_game(self) -> None:
        self._is_adaptive = self._selected_level == ADAPTIVE
        self._level = self._adaptive.level if self._is_adaptive else self._selected_level
        conditions = self._space.sample(
            1, seed=self._seed, stream=SeedStream.EVALUATION, first_index=self._game_count
        )
        self._game_count += 1
        self._is_over = self._has_started = False
        self._is_paused = bool(self.view.speeds)
        self._outcome = self._recording = None
        self.error = None
        with self._end_game_on_error():
            self._game = Game(
                self.view.env,
                self.view.player_agent_count,
                self.menu.policies[self._level],
                conditions,
                self._recordings_directory,
            )
            self.view.start_game(self._game)

    @contextmanager
    def _end_game_on_error(self) -> Iterator[None]:
        try:
            yield
        except (RingsparError, OSError) as error:
            self._is_over, self.error = True, self.error or str(error)
