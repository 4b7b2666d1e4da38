"""Prioritized fictitious self-play: how often training plays each member of the pool."""

from ringspar.config.league import LeagueConfig
from ringspar.league.table import (
    Cell,
    LeagueTable,
    PastAgent,
    Share,
    compute_gain,
    compute_pfsp_probabilities,
)

_SCRIPTED_SHARE = 0.5  # of fixed opponents and parameter sets, where self-play is possible too


def compute_priority(cell: Cell, self_play: Cell) -> float:
    """The square of the opponent's gain over self-play, less its error, in standard deviations.

    No opponent gains against an equilibrium, and no weak partner in a cooperative game. A share
    shifts a mixed strategy by about as much, so without the square a small gain would grow.
    """
    gain = compute_gain(cell, self_play)
    if gain.mean <= gain.error:
        return 0
    # Over both cells' episodes together, so it is positive even in a deterministic game.
    variance = gain.error**2 * (cell.episodes - 1) / 2 + gain.mean**2 / 4
    return (gain.mean - gain.error) ** 2 / variance


def compute_priorities(agent: PastAgent) -> list[tuple[Cell, float]]:
    """For each of the agent's cells, if it has played itself."""
    baselines = agent.list_cells(agent.member_id)
    return [(cell, compute_priority(cell, base)) for base in baselines for cell in agent.cells]


def compute_shares(table: LeagueTable, settings: LeagueConfig) -> tuple[list[Share], float]:
    """The values of LeagueTable.shares and LeagueTable.random_parameters_share."""
    members = table.list_members()
    newest = (
        table.agents[-1] if table.agents else PastAgent(round=0, updates=0, episodes=1, wins={})
    )
    wins = {cell.opponent_id: cell.wins for cell in newest.cells}
    scripted = {
        member.member_id: wins.get(member.member_id, newest.wins.get(member.round, 0))
        for member in members
        if member.kind == "parameters"
    } | {member.member_id: wins.get(member.member_id, 0) for member in table.fixed_opponents}
    shares, scripted_share, random_share = [], 0.0, 0.0
    if scripted:
        scripted_share = _SCRIPTED_SHARE if len(table.trained_sides) > 1 else 1
        random_share = scripted_share * settings.random_share if table.opponents else 0
        probabilities = compute_pfsp_probabilities([*scripted.values()], newest.episodes)
        values = (scripted_share - random_share) * probabilities
        for member_id, value in zip(scripted, values, strict=True):
            shares.append(Share(member_id=member_id, side=table.sides[0], value=value))

    learned_ids = {m.member_id for m in members if m.kind in ("snapshot", "exploiter")}
    priorities = [
        (cell, priority)
        for cell, priority in compute_priorities(newest)
        if priority and settings.pool_share and cell.opponent_id in learned_ids
    ]
    total = sum(priority for _, priority in priorities)
    for cell, priority in priorities:
        value = (1 - scripted_share) * min(total, settings.pool_share) * priority / total
        shares.append(Share(member_id=cell.opponent_id, side=cell.side, value=value))
    return shares, random_share
