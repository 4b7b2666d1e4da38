import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import api_test, parallel_api_test

from benchmarks.self_play import games
from benchmarks.self_play.best_response import compute_strategy_gains


def get_uniform_probabilities(side, observation):
    if isinstance(observation, dict):
        return observation["action_mask"] / observation["action_mask"].sum()
    return [0.5, 0.5]


@pytest.mark.parametrize(
    ("game_name", "first_strategy", "second_strategy"),
    [
        ("rock_paper_scissors", np.array([2, 10, 5]) / 17, np.array([2, 10, 5]) / 17),
        ("matrix", [0.5, 0.3, 0.2], [0.2, 0.2, 0.6, 0]),
    ],
)
def test_nothing_gains_against_a_matrix_equilibrium(game_name, first_strategy, second_strategy):
    strategies = {"player_0": first_strategy, "player_1": second_strategy}
    gains = compute_strategy_gains(game_name, lambda side, _: strategies[side])
    assert list(gains.values()) == pytest.approx([0, 0])


@given(st.floats(0, 1 / 3))
def test_nothing_gains_against_a_kuhn_poker_equilibrium(bluff_probability):
    bet_probabilities = {  # by history, for each card
        (): [bluff_probability, 0, 3 * bluff_probability],
        (0,): [1 / 3, 0, 1],
        (1,): [0, 1 / 3, 1],
        (0, 3): [0, bluff_probability + 1 / 3, 1],
    }

    def get_probabilities(side, observation):
        probability = observation[:3] @ bet_probabilities[tuple(np.flatnonzero(observation[3:]))]
        return [1 - probability, probability]

    gains = compute_strategy_gains("kuhn_poker", get_probabilities)
    assert list(gains.values()) == pytest.approx([0, 0])


def test_a_pure_strategy_loses_the_payoff_of_its_counter():
    gains = compute_strategy_gains("rock_paper_scissors", lambda *_: [1, 0, 0])
    assert gains == pytest.approx({"player_0": 0.5, "player_1": 0.5})


@pytest.mark.parametrize(
    ("game_name", "expected"),
    [("kuhn_poker", [5 / 12 - 1 / 18, 1 / 2 + 1 / 18]), ("tic_tac_toe", [874 / 945, 191 / 192])],
)
def test_gains_against_uniform_play(game_name, expected):
    gains = compute_strategy_gains(game_name, get_uniform_probabilities)
    assert list(gains.values()) == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_games_follow_the_pettingzoo_api():
    api_test(games.KuhnPoker(), num_cycles=10)
    for game in (games.BiasedRockPaperScissors, games.AsymmetricMatrixGame, games.Goofspiel):
        parallel_api_test(game(), num_cycles=10)
