"""Ratings from a payoff table, for games that need not be zero-sum.

A side's return is modelled as a sum of one effect for the player of each side, and fitted by
least squares with each cell weighted by its episodes. A rating is a player's effect on its own
side, minus the mean effect of that side's players.
"""

import numpy as np

from ringspar.core.arrays import Doubles, Ints
from ringspar.core.initial_conditions import DEFAULT_OPPONENT
from ringspar.core.intervals import Z_95, compute_t_quantile
from ringspar.league.table import Cell, LeagueTable, PastAgent, Rating

type _Player = tuple[str, int]  # a side, and the id of the member that plays it


def compute_ratings(table: LeagueTable) -> list[Rating]:
    """It omits a side whose players' effects the table cannot separate from other sides'."""
    rows = [(agent, cell) for agent in table.agents for cell in agent.cells]
    if not rows:
        return []
    lineups = [_list_players(table, agent, cell) for agent, cell in rows]
    players = sorted(set().union(*lineups))
    design = np.array([[player in lineup for player in players] for lineup in lineups], float)
    weights = np.array([cell.episodes for _, cell in rows], float)
    rounds = np.array([agent.round for agent, _ in rows])
    # From the cells' mean returns to the effects.
    estimator = np.linalg.pinv(design * np.sqrt(weights)[:, None], rtol=1e-9) * np.sqrt(weights)
    ratings = []
    for side in table.sides:
        indices = [i for i, p in enumerate(players) if p[0] == side and p[1] != DEFAULT_OPPONENT]
        if len(indices) < 2:
            continue
        contrasts = np.eye(len(players))[indices]
        contrasts -= contrasts.mean(axis=0)
        coefficients = contrasts @ estimator
        if not np.allclose(coefficients @ design, contrasts, atol=1e-6):
            continue
        means, errors = np.array([(c.returns[side].mean, c.returns[side].error) for _, c in rows]).T
        variances = _bound_sampling_variances(coefficients * errors, rounds)
        misfit, quantile = _estimate_misfit(design, estimator, weights, means, errors)
        widths = np.sqrt(Z_95**2 * variances + quantile**2 * misfit * (coefficients**2).sum(axis=1))
        for index, value, width in zip(indices, coefficients @ means, widths, strict=True):
            bounds = {"low": value - width, "high": value + width}
            ratings.append(Rating(member_id=players[index][1], side=side, value=value, **bounds))
    return ratings


def _list_players(table: LeagueTable, agent: PastAgent, cell: Cell) -> set[_Player]:
    """In a game with one side, the scripted opponent has an unnamed one."""
    ids = dict.fromkeys(table.sides, DEFAULT_OPPONENT)
    ids |= dict.fromkeys(table.trained_sides, agent.member_id)
    return {*(ids | dict.fromkeys(cell.opponent_sides or [""], cell.opponent_id)).items()}


def _bound_sampling_variances(terms: Doubles, rounds: Ints) -> Doubles:
    """A round's cells share initial conditions, so their errors have any correlation up to 1."""
    groups = [terms[:, rounds == number] for number in np.unique(rounds)]
    bounds = [np.maximum((group**2).sum(axis=1), group.sum(axis=1) ** 2) for group in groups]
    variances: Doubles = np.sum(bounds, axis=0)
    return variances


def _estimate_misfit(
    design: Doubles, estimator: Doubles, weights: Doubles, means: Doubles, errors: Doubles
) -> tuple[float, float]:
    """The residual variance beyond sampling error, as in a cyclic game; and its t quantile."""
    leverages = (design * estimator.T).sum(axis=1)
    if not (degrees_of_freedom := round(len(means) - leverages.sum())):
        return 0, 0
    residuals, scales = means - design @ (estimator @ means), weights * (1 - leverages)
    variance = (weights @ residuals**2 - scales @ errors**2) / scales.sum()
    return max(float(variance), 0), compute_t_quantile(Z_95, degrees_of_freedom)
