"""Derives an episode's success and named metrics from its returns and its last infos."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from ringspar.core.arrays import Ints
from ringspar.core.episodes import Episodes
from ringspar.core.metrics import DRAW_METRIC, LOSS_METRIC, read_metrics
from ringspar.envs.contract import EpisodeResults
from ringspar.envs.step_results import read_flag

_TOLERANCE = 1e-6  # relative to the returns, for rounding errors in sums of float32 rewards
# The names of provisional metrics. They are unprintable, so no game can report them.
_PROVISIONAL_DRAW, _PROVISIONAL_LOSS = "\0draw", "\0loss"
SUCCESS_KEYS = ("is_success", "success")  # Gymnasium-Robotics' mazes use the second


class EpisodeReport(NamedTuple):
    """The contents of `info` in an episode's last step."""

    success: float
    metrics: dict[str, float]


def collect_results(reports: list[EpisodeReport], endings: Ints) -> EpisodeResults:
    names = dict.fromkeys(name for report in reports for name in report.metrics)
    metrics = {
        name: np.array([report.metrics.get(name, np.nan) for report in reports]) for name in names
    }
    return EpisodeResults(np.array([report.success for report in reports]), metrics, endings)


def read_episode_report(info: Mapping[str, Any] | None) -> EpisodeReport:
    return EpisodeReport(read_success(info), read_metrics(info.get("metrics") if info else None))


def read_success(info: Mapping[str, Any] | None) -> float:
    """1 or 0, or NaN if the last step's `info` has no success flag."""
    is_success, success = (info.get(key) if info else None for key in SUCCESS_KEYS)
    if is_success is not None and np.all(is_success == is_success):  # NaN means missing
        is_set = read_flag(f"info[{SUCCESS_KEYS[0]!r}]", is_success)
        return float(is_set and np.all(np.asarray(is_success) >= 1))  # a fraction is failure
    # "success" is also a common name for a progress measure or a message.
    is_flag = isinstance(success, int | float | np.generic | np.ndarray) and np.size(success) == 1
    return float(np.any(success)) if is_flag and np.asarray(success).item() in (0, 1) else np.nan


def compute_lead(returns: Sequence[float]) -> float | None:
    """The first side's return minus the highest other one. None unless `returns` sum to zero."""
    tolerance = _TOLERANCE * max(1, *map(abs, returns))
    if len(returns) < 2 or not abs(sum(returns)) <= tolerance:
        return None
    lead = returns[0] - max(returns[1:])
    return lead if abs(lead) > tolerance else 0.0


class OutcomeReader:
    """Without `is_success`, a zero-sum game's returns decide whether the main side has won.

    One episode can sum to zero by coincidence, so that outcome is provisional until
    `revise_episodes`, which knows every episode so far.
    """

    def __init__(self) -> None:
        self.is_zero_sum = True  # until an episode shows otherwise
        self.has_winner = False  # returns that are all zero fit a cooperative game too
        self.has_success_flag = False

    def read_report(
        self, infos: Sequence[Mapping[str, Any] | None], returns: list[float], is_terminated: bool
    ) -> EpisodeReport:
        """`infos` are those of the main side's agents, and `returns` are by side."""
        reports = [read_episode_report(info) for info in infos if info]
        metrics = {
            name: fmean(other.metrics[name] for other in reports if name in other.metrics)
            for report in reports
            for name in report.metrics
        }
        if flags := [report.success for report in reports if not math.isnan(report.success)]:
            self.has_success_flag = True
            return EpisodeReport(max(flags), metrics)
        lead = compute_lead(returns)
        self.is_zero_sum &= lead is not None
        if lead is None or not (self.is_zero_sum and is_terminated):
            return EpisodeReport(math.nan, metrics)
        self.has_winner |= max(returns) > _TOLERANCE
        outcome = {_PROVISIONAL_DRAW: float(lead == 0), _PROVISIONAL_LOSS: float(lead < 0)}
        return EpisodeReport(math.nan, outcome | metrics)

    def get_state(self) -> tuple[bool, bool, bool]:
        return self.is_zero_sum, self.has_winner, self.has_success_flag

    def merge_state(self, is_zero_sum: bool, has_winner: bool, has_success_flag: bool) -> None:
        """Add what a reader in another process has seen."""
        self.is_zero_sum &= is_zero_sum
        self.has_winner |= has_winner
        self.has_success_flag |= has_success_flag

    def revise_episodes(self, episodes: Episodes) -> Episodes:
        metrics = dict(episodes.metrics)
        draw, loss = metrics.pop(_PROVISIONAL_DRAW, None), metrics.pop(_PROVISIONAL_LOSS, None)
        if draw is None or loss is None or self.has_success_flag or not self.is_zero_sum:
            return episodes._replace(metrics=metrics)
        success = 1 - draw - loss if self.has_winner else np.full(episodes.size, np.nan)
        outcomes = {DRAW_METRIC: draw, LOSS_METRIC: loss}
        return episodes._replace(success=success, metrics=outcomes | metrics)
