"""The view of a Gymnasium or PettingZoo environment: its own rendering, and generic controls."""

from contextlib import closing

from ringspar.config.model import Config
from ringspar.core.side_names import describe_unknown_side
from ringspar.errors import RingsparError
from ringspar.play.controls import ControlMap
from ringspar.play.frame_encoder import FrameEncoder
from ringspar.play.game import Game
from ringspar.play.page import ASSETS
from ringspar.play.view import Control, PlayView, ViewState
from ringspar.scenarios.registry import make_env
from ringspar.scenarios.resolution import override_config
from ringspar.watch.renderer import Renderer, list_render_modes, set_render_mode
from ringspar.watch.text_frames import TextRasterizer

_MIN_REAL_TIME_FPS = 10
_REPLY_SECONDS = 0.3  # in a turn-based game, so that the player sees each move separately


class RenderedView(PlayView):
    scripts = (ASSETS / "rendered_view.js",)

    def __init__(self, config: Config, side: str | None) -> None:
        """By default the player has the side after the run's main side, or else the only one."""
        config = _prepare_config(config, side)
        self.env = env = make_env(config, 1)
        self._renderer, self._rasterizer = Renderer(env, config), TextRasterizer()
        self.invalidate_frame()
        self._map = ControlMap(env.spaces, config.play)
        self.controls = [binding.control for binding in self._map.bindings]
        self.column_count = config.play.columns
        self._step_seconds = self._renderer.decision_seconds
        frame_seconds = self._step_seconds / env.spaces.action_repeat
        is_real_time = frame_seconds <= 1 / _MIN_REAL_TIME_FPS
        if getattr(env, "is_turn_based", False):  # each step is one agent's
            is_real_time = False
            self._step_seconds /= sum(agents.agent_count for agents in env.sides)
        if is_real_time if config.play.real_time is None else config.play.real_time:
            self.speeds = (0.1, 0.25, 0.5, 1, 2)
            self.instructions = "Hold a button or its key."
        elif self._map.has_whole_actions:
            self.instructions = "Select a move with a button or its key."
        else:
            self.controls.append(Control("Submit", ("Space",)))
            self.instructions = "Select the parts of a move, and then submit it."
        if env.agent_count > 1:
            self.instructions += f" You control {env.get_agent_id(0)}."

    def start_game(self, game: Game) -> None:
        self._game, self.has_unread_input = game, False
        self._is_frame_stale = True
        self._held: dict[int, None] = {}  # in the order of their presses
        self._pressed: dict[int, None] = {}  # since the player's last action

    def press_control(self, index: int) -> None:
        if self.speeds:  # it applies as soon as its action is allowed
            self._held[index] = self._pressed[index] = None
            self.has_unread_input = True
        elif not self._is_enabled(index):
            return
        elif index == len(self._map.bindings):
            self.has_unread_input = True
        elif index in self._pressed:
            del self._pressed[index]
        else:
            bindings = self._map.bindings
            others = (
                i
                for i in self._pressed
                if bindings[i].values.keys() != bindings[index].values.keys()
            )
            self._pressed = dict.fromkeys([*others, index])
            self.has_unread_input = self._map.has_whole_actions

    def release_control(self, index: int) -> None:
        if index in self._held:
            del self._held[index]
            self.has_unread_input = True

    def get_interval(self) -> float | None:
        if self.speeds:
            return self._step_seconds
        if not self._game.list_acting_agents():
            return _REPLY_SECONDS
        return 0 if self.has_unread_input else None

    def advance_frame(self) -> bool:
        action = None
        if self._game.list_acting_agents():
            # A press that was released before this step still counts.
            action = self._map.compose_action(self._held | self._pressed, self.env.action_masks[0])
            self._pressed = {}
        self._is_frame_stale, self.has_unread_input = True, False
        self._game.step(action)
        return self._game.is_done

    def get_state(self) -> ViewState:
        frame = None
        if self._is_frame_stale:
            rendering = self._renderer.render_frame()
            frame = self._encoder.encode_frame(
                self._rasterizer.draw_text(rendering) if isinstance(rendering, str) else rendering
            )
            self._is_frame_stale = False
        enabled = list(filter(self._is_enabled, range(len(self.controls))))
        return ViewState(frame, enabled, list(self._held if self.speeds else self._pressed))

    def invalidate_frame(self) -> None:
        self._encoder, self._is_frame_stale = FrameEncoder(), True

    def close(self) -> None:
        self._renderer.close()
        super().close()

    def _is_enabled(self, index: int) -> bool:
        if not self.speeds and (self.has_unread_input or not self._game.list_acting_agents()):
            return False
        is_submit = index == len(self._map.bindings)
        return is_submit or self._map.is_enabled(index, self.env.action_masks[0])


def _prepare_config(config: Config, side: str | None) -> Config:
    """With a render mode, and the player's side as the main side."""
    modes = [mode for mode in list_render_modes(config) if mode != "human"]
    if not modes:
        raise RingsparError(
            f"{config.scenario} has no view to play in: a Gymnasium or PettingZoo environment needs"
            ' "rgb_array" or "ansi" in metadata["render_modes"], and a plug-in create_play_view'
        )
    with closing(make_env(config, 1)) as env:
        names = [agents.name for agents in env.sides]
    if side not in (None, *names):
        raise RingsparError(f"--side: {describe_unknown_side(str(side), names)}")
    if len(names) > 1:
        config = override_config(config, {"league.main_side": side or names[1]})
    return set_render_mode(config, modes[0])
