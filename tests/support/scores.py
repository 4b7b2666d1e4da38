"""Compares segments of the built-in game's learning curve."""

import statistics

SOLVED_SUCCESS_RATE = 0.97
# A solved run's success rate varies by 0.01 to 0.02, and an evaluation has only 128 episodes.
MEAN_TOLERANCE, POINT_TOLERANCE = 0.04, 0.15


def get_success_rates(points):
    return [point.score.success_rate for point in points]


def is_solved(success_rates):
    return sum(rate >= SOLVED_SUCCESS_RATE for rate in success_rates[-4:]) == 4


def assert_no_regression(before, after):
    assert len(after) >= 3, after
    baseline = statistics.mean(before)
    assert statistics.mean(after) >= baseline - MEAN_TOLERANCE, (before, after)
    assert min(after) >= baseline - POINT_TOLERANCE, (before, after)
