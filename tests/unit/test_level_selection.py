"""The selection of difficulty levels from snapshots' outcomes."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringspar.evaluation.levels import Outcomes, correct_level_order, select_levels


def make_outcomes(win_percent, mean_return=None):
    wins = (np.arange(100) < win_percent).astype(float)
    return Outcomes(wins, wins if mean_return is None else np.full(100, float(mean_return)))


@pytest.mark.parametrize(
    ("percents", "expected"),
    [
        ([90, 10, 12, 25, 40, 60, 85], [25, 60, 90]),
        ([70, 30, 50, 95], [30, 70, 95]),  # an earlier snapshot is stronger than the result
        ([90, 25, 60, 91], [25, 60, 90]),  # not significantly so
        ([90, 5, 11, 70], [70, 70, 90]),  # two are no better than random play
        ([90], [90, 90, 90]),
        ([5, 3], [5, 5, 5]),
    ],
)
def test_levels_are_spread_between_random_play_and_the_strongest(percents, expected):
    indices = select_levels([make_outcomes(percent) for percent in percents], make_outcomes(10))
    assert [percents[index] for index in indices] == expected


def test_returns_rank_snapshots_that_never_win():
    outcomes = [make_outcomes(0, mean_return) for mean_return in (10, -1, 2, 3, 6, 9)]
    assert select_levels(outcomes, make_outcomes(0, 0)) == (2, 4, 0)


@given(st.lists(st.integers(0, 100), min_size=1, max_size=8), st.integers(0, 100))
def test_levels_are_ordered_and_a_distinct_one_beats_random_play(percents, random_percent):
    indices = select_levels(list(map(make_outcomes, percents)), make_outcomes(random_percent))
    easy, medium, hard = (percents[index] for index in indices)
    assert easy <= medium <= hard and hard >= percents[0]
    assert easy > random_percent or len(set(indices)) == 1


@pytest.mark.parametrize(
    ("indices", "percents", "expected"),
    [
        ((1, 2, 0), [60, 40, 20], (2, 1, 0)),
        ((1, 2, 0), [60, 21, 20], (1, 2, 0)),  # not significant
        ((1, 0, 0), [20, 40], (1, 0, 0)),  # medium is hard
    ],
)
def test_easy_and_medium_are_swapped_if_easy_wins_more(indices, percents, expected):
    assert correct_level_order(indices, dict(enumerate(map(make_outcomes, percents)))) == expected
