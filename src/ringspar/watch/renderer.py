"""One rendered instance of a Gymnasium or PettingZoo environment."""

import os
import re
import sys
from contextlib import closing
from io import StringIO
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ringspar.config.model import Config
from ringspar.core.codec import describe_value
from ringspar.envs.contract import BatchedEnv
from ringspar.envs.factory import PLAIN_ERRORS
from ringspar.envs.faults import describe_error, translate_errors
from ringspar.envs.gymnasium_base import AdaptedEnv
from ringspar.envs.watchdog import EnvTimeout, Watchdog
from ringspar.errors import RingsparError
from ringspar.scenarios.gymnasium_scenario import GymnasiumScenario
from ringspar.scenarios.registry import load_scenario
from ringspar.scenarios.resolution import override_config

type RenderMode = Literal["human", "rgb_array", "ansi"]
type Pixels = NDArray[np.uint8]  # height, width, RGB
type Frame = Pixels | str

RENDER_MODES: tuple[RenderMode, ...] = ("human", "rgb_array", "ansi")
_DEFAULT_FPS, _DEFAULT_TEXT_FPS = 30, 4


class Renderer:
    """Draws the only instance of a batch, which the caller steps one decision at a time."""

    def __init__(self, env: BatchedEnv, config: Config) -> None:
        """`config` is a result of `set_render_mode`, from which `env` was constructed."""
        assert isinstance(env, AdaptedEnv) and env.size == 1
        self._env, self._scenario = env, config.scenario
        self._watchdog = Watchdog(config.env.constructor_timeout_seconds)  # it may load assets
        if not has_display():  # or else pygame prints an error for each driver that it tries
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        self.mode = config.env.kwargs["render_mode"]
        fps = _get_metadata(env).get("render_fps")
        if not (isinstance(fps, int | float | np.number) and 0 < fps < np.inf):
            fps = _DEFAULT_TEXT_FPS if self.mode == "ansi" else _DEFAULT_FPS
        self.decision_seconds = env.spaces.action_repeat / float(fps)

    def render_frame(self) -> Frame:
        """Not for the mode "human", in which an environment draws during reset and step."""
        try:
            with translate_errors(f"{self._scenario} failed in render", *PLAIN_ERRORS):
                frame = self._watchdog.call(self._env.get_instance().render)
                return _read_text(frame) if self.mode == "ansi" else _read_pixels(frame)
        except EnvTimeout as error:
            raise RingsparError(f"in render, {describe_error(error)}") from error
        except RingsparError as error:
            if has_display() or not re.search("OpenGL|GLFW|gladLoadGL|DISPLAY", str(error)):
                raise
            advice = "run under xvfb-run or, for MuJoCo, set MUJOCO_GL to egl or osmesa"
            raise RingsparError(f"{error}; there is no display, so {advice}") from error

    def close(self) -> None:
        self._watchdog.close()


def has_display() -> bool:
    names = "DISPLAY", "WAYLAND_DISPLAY"
    return sys.platform == "darwin" or any(os.environ.get(name) for name in names)


def list_render_modes(config: Config) -> list[RenderMode]:
    """It constructs an instance, since a function or a wrapper may set the metadata."""
    scenario = load_scenario(config)
    if not isinstance(scenario, GymnasiumScenario):
        return []
    # The observations may be the frames.
    if config.env.kwargs.get("render_mode") == "rgb_array":
        return ["rgb_array"]
    with closing(scenario.make_env(1)) as env:
        metadata = _get_metadata(env)
    return [mode for mode in RENDER_MODES if mode in (metadata.get("render_modes") or ())]


def set_render_mode(config: Config, mode: RenderMode) -> Config:
    return override_config(config, {"env.kwargs.render_mode": mode})


def _get_metadata(env: BatchedEnv) -> dict[str, Any]:
    assert isinstance(env, AdaptedEnv)
    return dict(getattr(env.get_instance(), "metadata", None) or {})


def _read_text(frame: Any) -> str:
    text = frame.getvalue() if isinstance(frame, StringIO) else frame
    if not isinstance(text, str):
        raise RingsparError(f"expected text in the mode ansi, got {describe_value(frame)}")
    return text


def _read_pixels(frame: Any) -> Pixels:
    pixels = np.asarray(frame)
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((1,), (3,), (4,)) or not pixels.size:
        raise RingsparError(
            "expected a uint8 array of shape (height, width, 3) in the mode rgb_array,"
            f" got {describe_value(frame)}"
            + (f" of dtype {pixels.dtype}" if isinstance(frame, np.ndarray) else "")
        )
    return np.ascontiguousarray(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)))
