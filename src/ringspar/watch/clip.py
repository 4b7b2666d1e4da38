"""A short, small video of one episode, for a web page."""

import io
import time
from contextlib import closing
from typing import NamedTuple

from ringspar.config.model import Config
from ringspar.evaluation.opponent_schedule import OpponentChains
from ringspar.policy.inference import Policy
from ringspar.watch.dependencies import require_watch_extra
from ringspar.watch.playback import Playback, open_rendered_evaluator
from ringspar.watch.renderer import list_render_modes

_MAX_SIDE, _MAX_FPS, _MAX_SECONDS, _MAX_BYTES = 480, 30, 20, 2**21


class Clip(NamedTuple):
    data: bytes
    mime_type: str
    is_cut: bool  # whether it ends before the episode does


def record_clip(
    policy: Policy,
    config: Config,
    opponents: OpponentChains = (),
    *,
    seed: int,
    timeout_seconds: float = 5.0,
) -> Clip | None:
    """The episode of `ringspar watch --seed SEED`, or None if the environment returns no frames."""
    modes = [mode for mode in list_render_modes(config) if mode != "human"]
    if not modes:
        return None
    with require_watch_extra():
        from ringspar.watch.video import VideoWriter

    with (
        open_rendered_evaluator(policy, config, opponents, modes[0]) as (evaluator, renderer),
        closing(VideoWriter(file := io.BytesIO(), "webm", _MAX_SIDE)) as writer,
    ):
        playback, deadline = Playback(evaluator, renderer, seed), time.monotonic() + timeout_seconds
        for seconds, frame in playback.iterate_frames(_MAX_FPS):
            writer.add_frame(frame, seconds)
            if seconds >= _MAX_SECONDS or file.tell() > _MAX_BYTES or time.monotonic() > deadline:
                break
        writer.end_episode()
    return Clip(file.getvalue(), "video/webm", not playback.is_done)
