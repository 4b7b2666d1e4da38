"""Plays the episodes of an evaluation in a rendered instance."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from ringspar.config.model import Config
from ringspar.core.episodes import Episodes
from ringspar.core.initial_conditions import Value
from ringspar.errors import RingsparError
from ringspar.evaluation.opponent_schedule import OpponentChains
from ringspar.evaluation.scoring import Evaluator, open_evaluator
from ringspar.policy.inference import Policy
from ringspar.watch.renderer import Frame, Renderer, RenderMode, set_render_mode


class TimedFrame(NamedTuple):
    seconds: float  # since the episode began, at the environment's render_fps
    frame: Frame | None  # None where the environment has drawn in its own window


class Playback:
    """The episode of `ringspar evaluate --seed SEED --episodes 1`."""

    def __init__(self, evaluator: Evaluator, renderer: Renderer, seed: int) -> None:
        (conditions,) = evaluator.sample_batches(1, seed)
        self._job, self._renderer = evaluator.create_job(conditions), renderer
        space = evaluator.scenario.spec.initial_conditions
        self.options: dict[str, Value] = space.decode_row(conditions.parameters[0])
        self.seed = seed

    def iterate_frames(self, max_fps: float) -> Iterator[TimedFrame]:
        """The first and last states, and as many between them as `max_fps` allows."""
        job, decision_seconds = self._job, self._renderer.decision_seconds
        stride = math.ceil(1 / (decision_seconds * max_fps) - 1e-9)
        job.start_episodes()
        try:
            first_frame = self._render_frame()
        except RingsparError:
            self._step_job()  # it raises if the cause is a failed reset
            raise
        yield TimedFrame(0.0, first_frame)
        decision_count = 0
        while not job.is_done:
            self._step_job()
            decision_count += 1
            if job.is_done or not decision_count % stride:
                yield TimedFrame(decision_count * decision_seconds, self._render_frame())

    @property
    def is_done(self) -> bool:
        return self._job.is_done

    def finish_episode(self) -> Episodes:
        return self._job.run()

    def _step_job(self) -> None:
        for cause in self._job.step().faults.values():
            raise RingsparError(f"the episode of seed {self.seed} faulted: {cause}")

    def _render_frame(self) -> Frame | None:
        return None if self._renderer.mode == "human" else self._renderer.render_frame()


@contextmanager
def open_rendered_evaluator(
    policy: Policy, config: Config, opponents: OpponentChains, mode: RenderMode
) -> Iterator[tuple[Evaluator, Renderer]]:
    config = set_render_mode(config, mode)
    # The checks would play their random episodes in the window.
    with (
        open_evaluator(policy, config, opponents, 1, should_check=False) as evaluator,
        closing(Renderer(evaluator.env, config)) as renderer,
    ):
        yield evaluator, renderer
