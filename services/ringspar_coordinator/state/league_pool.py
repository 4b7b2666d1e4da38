"""Creates a league's pool, and evicts members to keep it within its limits."""

from collections import defaultdict

import numpy as np

from ringspar.config.league import LeagueConfig
from ringspar.league.priorities import compute_priorities
from ringspar.league.table import LeagueTable, Member


def create_table(settings: LeagueConfig) -> LeagueTable:
    fixed_opponents = [
        Member(member_id=member_id, kind="fixed", name=reference)
        for member_id, reference in enumerate(settings.opponents, start=1)
    ]
    return LeagueTable(fixed_opponents=fixed_opponents)


def evict_members(table: LeagueTable, settings: LeagueConfig) -> None:
    while len(table.agents) > settings.agents:
        _remove_weakest_agent(table)
    while len(table.opponents) > settings.max_opponents:
        _remove_easiest_opponent(table)
    while len(table.exploiters) > settings.exploiters:
        _remove_weakest_exploiter(table)
    member_ids = {member.member_id for member in table.list_members()}
    for agent in table.agents:
        agent.cells = [cell for cell in agent.cells if cell.opponent_id in member_ids]


def _remove_weakest_agent(table: LeagueTable) -> None:
    """Of equal priorities, the rest stay spread over the run. The newest is never removed."""
    priorities = _sum_priorities(table)
    rounds = np.array([0, *(agent.round for agent in table.agents)])
    gaps = (rounds[2:] - rounds[:-2]) / rounds[2:] ** 0.5
    keys = [(priorities[a.member_id], gap) for a, gap in zip(table.agents[:-1], gaps, strict=True)]
    del table.agents[keys.index(min(keys))]


def _remove_easiest_opponent(table: LeagueTable) -> None:
    """Averages over all past agents, so that an opponent that exploited any of them stays."""
    margins = defaultdict[int, list[float]](list)
    for agent in table.agents:
        for number, wins in agent.wins.items():
            margins[number].append((wins - np.mean([*agent.wins.values()])) / agent.episodes)
    easiest = max(table.opponents[1:], key=lambda opponent: float(np.mean(margins[opponent.round])))
    table.opponents.remove(easiest)
    for agent in table.agents:
        agent.wins.pop(easiest.round, None)


def _remove_weakest_exploiter(table: LeagueTable) -> None:
    """Of equal priorities, the oldest. The newest exploiter is never removed."""
    priorities = _sum_priorities(table)
    weakest = min(table.exploiters[:-1], key=lambda member: priorities[member.member_id])
    table.exploiters.remove(weakest)


def _sum_priorities(table: LeagueTable) -> defaultdict[int, float]:
    """Each member's priority against the newest snapshot, over all sides, by member_id."""
    priorities = defaultdict[int, float](float)
    for cell, priority in compute_priorities(table.agents[-1]) if table.agents else ():
        priorities[cell.opponent_id] += priority
    return priorities
