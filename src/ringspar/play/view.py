"""The interface of a view: what a player sees of a game, and how input becomes actions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ringspar.envs.contract import BatchedEnv
from ringspar.play.game import Game


class Control(NamedTuple):
    """A button on the page."""

    label: str
    keys: tuple[str, ...] = ()  # values of KeyboardEvent.key, or Space


class ViewState(NamedTuple):
    """All that the page receives about a game in progress."""

    frame: Any  # JSON for the view's script; None keeps the displayed frame
    enabled: Sequence[int]  # indices of controls
    selected: Sequence[int]


class PlayView(ABC):
    env: BatchedEnv  # one instance, whose main side is the player's
    player_agent_count = 1  # the player controls the side's first agents, and a policy the others
    controls: Sequence[Control]
    column_count: int | None = None
    instructions: str
    speeds: Sequence[float] = ()  # multiples of real time; empty if the game waits for each move
    default_speed = 1.0
    # They define `createView(container, settings, activateControl)`, which returns a function
    # that draws a ViewState.
    scripts: Sequence[Path]
    stylesheets: Sequence[Path] = ()
    settings: Mapping[str, Any] = {}
    has_replay = False
    has_unread_input = False  # if set, the next step may come early, which lowers the latency

    @abstractmethod
    def start_game(self, game: Game) -> None:
        """The environment has just been reset."""

    @abstractmethod
    def press_control(self, index: int) -> None:
        """Ignore a control that is disabled."""

    def release_control(self, index: int) -> None:  # noqa: B027
        """It may not have been pressed."""

    @abstractmethod
    def get_interval(self) -> float | None:
        """Seconds between the last frame and the next at speed 1, or None to wait for input."""

    @abstractmethod
    def advance_frame(self) -> bool:
        """Step the game as far as the next frame. Returns whether that is the last."""

    @abstractmethod
    def get_state(self) -> ViewState: ...

    def invalidate_frame(self) -> None:  # noqa: B027
        """A new page has connected, so the next frame must not depend on earlier ones."""

    def render_replay(self) -> str:
        """A page about the game that has just ended. It requires `has_replay`."""
        raise NotImplementedError

    def close(self) -> None:
        self.env.close()
