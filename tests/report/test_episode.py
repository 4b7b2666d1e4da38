"""What the report reads from a replay agrees with the game's own state."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringspar.core.initial_conditions import SeedStream
from ringspar.game.config import GameConfig
from ringspar.game.initial_conditions import build_initial_condition_space
from ringspar.game.report.episode import Episode, sample_ticks
from ringspar.game.report.escapes import PAPER_ESCAPES
from ringspar.game.spaces import get_game_spaces
from tests.support.game import list_replays, make_erratic_policy


@pytest.fixture(scope="module", params=[{"aircraft": 2}, {"aircraft": 3, "fleet": {}}])
def episodes(request):
    game = GameConfig(start_range=(60e3, 125e3), start_altitude=(100, 3000), **request.param)
    conditions = build_initial_condition_space(game).sample(
        120, seed=0, stream=SeedStream.EVALUATION
    )
    replays = list_replays(make_erratic_policy(game, get_game_spaces(game)), game, conditions)
    return [Episode(1, replay, game) for replay in replays]


def test_escape_ratio_equals_exposure_ratio(episodes):
    ratios = [episode.replay["exposure_ratio"] for episode in episodes]
    assert None in ratios and any(ratios)
    escapes = [episode.find_escape() for episode in episodes]
    assert [escape and escape.ratio for escape in escapes] == pytest.approx(ratios)


def test_interceptor_outcomes_match_their_timers(episodes):
    outcomes = set()
    for episode in episodes:
        for shot in episode.find_interceptors():
            outcomes.add(shot.outcome)
            if shot.lock is not None:
                assert -1 < shot.arrival - shot.lock - episode.game.lock_time <= 0
            if shot.outcome == "hit":
                assert 0 <= shot.end - shot.arrival < 1
            elif (
                shot.outcome == "void" and len(episode.ships) == 1
            ):  # another ship may still see it
                assert not episode.replay["aircraft"][shot.aircraft]["detected"][shot.end]
            elif shot.outcome is None:
                assert shot.arrival > episode.last_tick
    assert outcomes == {"hit", "void", "decoy", None}


def test_paper_escapes_match_published_percentages():
    expected = [78.36, 60.97, 98.64, 88.60, 73.70, 75.55, 99.44]
    expected += [88.91, 93.17, 75.55, 70.42, 92.14, 71.50, 56.77]
    assert [100 * escape.ratio for escape in PAPER_ESCAPES] == pytest.approx(expected, abs=0.006)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 5000), st.integers(1, 700))
def test_sample_ticks_keeps_endpoints_and_limit(last_tick, max_count):
    ticks = sample_ticks(last_tick, max_count)
    assert (ticks[0], ticks[-1]) == (0, last_tick)
    assert ticks == sorted(set(ticks)) and len(ticks) <= max_count + 1
