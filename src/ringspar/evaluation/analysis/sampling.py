"""Plays the analysis's episodes in rounds, so that a deadline bounds their cost."""

import time
from collections.abc import Callable

import numpy as np

from ringspar.core.episodes import Episodes, concatenate_episodes
from ringspar.core.initial_conditions import InitialConditions
from ringspar.evaluation.job import EvaluationJob
from ringspar.evaluation.scoring import Evaluator

_MIN_ROUND_SIZE, _MAX_ROUND_SIZE = 2, 512
_TIME_MARGIN = 0.8  # the fraction of the remaining time that a round is planned to take


def sample_first_conditions(evaluator: Evaluator, seeds: range) -> InitialConditions:
    """Those of `ringspar evaluate --episodes 1` with each seed, which can so replay any of them."""
    rows = [next(evaluator.sample_batches(1, seed)) for seed in seeds]
    columns = zip(*((row.seeds, row.parameters, row.regions) for row in rows), strict=True)
    return evaluator.schedule.assign_opponents(InitialConditions(*map(np.concatenate, columns)), 0)


def play_conditions(
    create_job: Callable[[InitialConditions], EvaluationJob],
    conditions: InitialConditions,
    deadline: float,
) -> Episodes:
    """The episodes of all `conditions`, or of as many of the first as `deadline` allows.

    A round that `deadline` interrupts is discarded whole: its finished episodes are the short ones.
    """
    rounds, played_count, size = list[Episodes](), 0, _MIN_ROUND_SIZE
    while played_count < len(conditions) and size > 0:
        start, job = time.monotonic(), create_job(conditions[played_count : played_count + size])
        while not job.is_done and time.monotonic() < deadline:
            job.step()
        if not job.is_done:
            break
        rounds.append(job.run())
        played_count, now = played_count + size, time.monotonic()
        affordable_count = _TIME_MARGIN * (deadline - now) * size / max(now - start, 1e-9)
        size = int(min(4 * size, _MAX_ROUND_SIZE, affordable_count))
    return concatenate_episodes(rounds)
