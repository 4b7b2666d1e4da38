import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.episodes import Ending
from ringspar.league.cells import summarize_cell
from ringspar.league.priorities import compute_priority
from tests.support.simulated import make_episodes

SIDES = ["red", "blue"]
RETURNS = st.lists(st.integers(-5, 5), min_size=8, max_size=8).map(np.array)


def make_cell(red_returns, blue_returns, side="red", **options):
    episodes = make_episodes(red_returns, **{"return/blue": blue_returns}, **options)
    return summarize_cell(episodes, SIDES, side, 1, [name for name in SIDES if name != side])


def test_priority_is_the_squared_gain_less_one_error_in_standard_deviations():
    noise = np.tile([-2.0, 2.0], 200)
    priority = compute_priority(make_cell(0 * noise, noise + 3.5), make_cell(0 * noise, noise + 3))
    deviation = np.concatenate([noise, noise + 0.5]).std()
    assert priority == pytest.approx(((0.5 - 2 * (2 / 399) ** 0.5) / deviation) ** 2)


def test_weak_partner_has_no_priority_in_a_cooperative_game():
    assert compute_priority(make_cell([1, 2], [1, 2]), make_cell([8, 9], [8, 9])) == 0


def test_success_is_a_win_for_each_side_of_a_cooperative_game():
    assert [make_cell([1, 1, 0], [1, 1, 0], side, success=[1, 1, 0]).wins for side in SIDES] == [
        2,
        2,
    ]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(RETURNS, RETURNS, st.sampled_from([2**-10, 1, 2**10]), st.integers(-100, 100))
def test_priority_is_bounded_and_independent_of_the_reward_scale(own, baseline, scale, offset):
    priority = compute_priority(make_cell(-own, own), make_cell(-baseline, baseline))
    scaled = [make_cell(-values, scale * (values + offset)) for values in (own, baseline)]
    assert 0 <= priority <= 4 and compute_priority(*scaled) == pytest.approx(priority, abs=1e-9)


@pytest.mark.parametrize("success", [np.nan, [1, 1, 0, 0, np.nan]])
@pytest.mark.parametrize(("side", "wins"), [("red", 2), ("blue", 1)])
def test_cell_counts_wins_and_draws_and_omits_faulted_returns(side, wins, success):
    endings = [0, 0, 0, 0, Ending.FAULTED]
    cell = make_cell(
        [1, 1, 0, -1, 9], [-1, -1, 0, 1, np.nan], side, success=success, endings=endings
    )
    assert (cell.episodes, cell.wins, cell.draws) == (5, wins, 1)
    assert (cell.returns["red"].mean, cell.returns["blue"].mean) == (0.25, -0.25)


def test_cell_with_only_faults_is_omitted():
    assert make_cell([0, 0], np.nan, endings=Ending.FAULTED) is None
