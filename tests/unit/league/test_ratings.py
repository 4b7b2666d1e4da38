import numpy as np
import pytest

from ringspar.league.ratings import compute_ratings
from ringspar.league.table import RANDOM_ID, Cell, Estimate, LeagueTable, PastAgent

SIDES = ["red", "blue"]
AGENT_COUNT, EPISODES = 4, 40


def simulate_table(rng, *, correlation=0.0, interaction=0.0, noise=1.0):
    """A general-sum game. Returns its table, and the true rating by member id and side."""
    agents = [PastAgent(round=r, updates=r, episodes=EPISODES, wins={}) for r in range(AGENT_COUNT)]
    ids = [RANDOM_ID, *(agent.member_id for agent in agents)]
    effects = rng.normal(size=(2, 2, len(ids)))  # by the return's side, the player's side, player

    def play_cell(own, opponent, side, shared_noise):
        lineup = (own, opponent) if side == 0 else (opponent, own)
        means = effects[:, 0, lineup[0]] + effects[:, 1, lineup[1]]
        means = means + interaction * rng.normal(size=2)
        errors = correlation**0.5 * shared_noise
        errors = errors + (1 - correlation) ** 0.5 * rng.normal(size=shared_noise.shape)
        samples = means[:, None] + noise * errors
        return Cell(
            opponent_id=ids[opponent],
            side=SIDES[side],
            opponent_sides=[SIDES[1 - side]],
            episodes=EPISODES,
            wins=0,
            draws=0,
            returns={
                name: Estimate(mean=row.mean(), error=row.std(ddof=1) / EPISODES**0.5)
                for name, row in zip(SIDES, samples, strict=True)
            },
        )

    for index, agent in enumerate(agents, start=1):
        shared_noise = rng.normal(size=(2, EPISODES))
        matchups = [(index, 0), *((other, side) for other in range(index) for side in (0, 1))]
        agent.cells = [play_cell(index, *matchup, shared_noise) for matchup in matchups]
    expected = {
        (member_id, name): value
        for side, name in enumerate(SIDES)
        for member_id, value in zip(
            ids, effects[side, side] - effects[side, side].mean(), strict=True
        )
    }
    return LeagueTable(sides=SIDES, trained_sides=SIDES, agents=agents), expected


def test_ratings_are_exact_without_noise():
    table, expected = simulate_table(np.random.default_rng(0), noise=0)
    ratings = compute_ratings(table)
    assert {(r.member_id, r.side): r.value for r in ratings} == pytest.approx(expected)
    assert all(rating.high - rating.low < 1e-9 for rating in ratings)


@pytest.mark.parametrize("options", [{}, {"correlation": 0.9}, {"interaction": 0.5}])
def test_intervals_cover_the_true_ratings(options):
    rng, errors = np.random.default_rng(1), []
    for _ in range(100):
        table, expected = simulate_table(rng, **options)
        errors += [
            abs(rating.value - expected[rating.member_id, rating.side])
            / (rating.high - rating.value)
            for rating in compute_ratings(table)
        ]
    coverage, half_width_coverage = (np.mean(np.array(errors) <= limit) for limit in (1, 0.5))
    assert len(errors) == 1000 and coverage >= 0.94 and half_width_coverage < 0.95


def test_sides_that_always_play_together_have_no_ratings():
    sides = ["main", "left", "right"]
    returns = {side: Estimate(mean=0, error=1) for side in sides}
    fields = {"side": "main", "episodes": 9, "wins": 0, "draws": 0, "returns": returns}
    cells = [Cell(opponent_id=i, opponent_sides=sides[1:], **fields) for i in (1, RANDOM_ID)]
    agents = [PastAgent(round=r, updates=r, episodes=9, wins={}, cells=cells) for r in (1, 2)]
    table = LeagueTable(sides=sides, trained_sides=["main"], agents=agents)
    assert [rating.side for rating in compute_ratings(table)] == ["main", "main"]
    assert compute_ratings(LeagueTable()) == []
