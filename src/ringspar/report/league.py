"""The tables and figures of a league in a game with several sides."""

from collections.abc import Iterator
from typing import NamedTuple

from ringspar.core.intervals import Z_95
from ringspar.core.score_text import format_number
from ringspar.league.table import Cell, Estimate, LeagueTable, Rating
from ringspar.report import style
from ringspar.report.style import Json


class Payoff(NamedTuple):
    text: str
    details: str
    intensity: float  # from 0 for the table's lowest return to 1 for its highest


class PoolRow(NamedTuple):
    name: str
    share: float
    ratings: list[Rating | None]  # for each of LeagueTable.sides


def build_payoff_rows(table: LeagueTable, side: str) -> list[tuple[str, list[Payoff | None]]]:
    """A row for each opponent that `side` has played, with a column for each snapshot."""
    columns = [
        {
            cell.opponent_id: cell
            for cell in agent.cells
            if cell.side == side or cell.opponent_id == agent.member_id
        }
        for agent in table.agents
    ]
    rows = [
        (member.name, [column.get(member.member_id) for column in columns])
        for member in table.list_members()
    ]
    means = [cell.returns[side].mean for _, cells in rows for cell in cells if cell]
    low, high = min(means, default=0), max(means, default=0)

    def describe_cell(cell: Cell) -> Payoff:
        estimate = cell.returns[side]
        details = f"{format_interval(estimate)}, over {cell.episodes:,} episodes"
        if cell.side == side:  # self-play has one cell, which counts the main side's wins
            details += f" with {cell.wins:,} wins and {cell.draws:,} draws"
        intensity = (estimate.mean - low) / (high - low or 1)
        return Payoff(format_number(estimate.mean, 3), details, intensity)

    return [
        (name, [describe_cell(cell) if cell else None for cell in cells])
        for name, cells in rows
        if any(cells)
    ]


def build_pool_rows(table: LeagueTable) -> Iterator[PoolRow]:
    ratings = {(rating.member_id, rating.side): rating for rating in table.ratings}
    non_members = {
        "self-play": table.self_play_share,
        "random parameters": table.random_parameters_share,
    }
    for name, share in non_members.items():
        if share:
            yield PoolRow(name, share, [None] * len(table.sides))
    for member in table.list_members():
        share = sum(entry.value for entry in table.shares if entry.member_id == member.member_id)
        by_side = [ratings.get((member.member_id, side)) for side in table.sides]
        yield PoolRow(member.name, share, by_side)


def plot_ratings(table: LeagueTable, side: str) -> Json | None:
    """The snapshots' ratings, with a line for each member that never changes."""
    ratings = {rating.member_id: rating for rating in table.ratings if rating.side == side}
    agents = [agent for agent in table.agents if agent.member_id in ratings]
    if not agents:
        return None
    rated = [ratings[agent.member_id] for agent in agents]
    line = style.create_line(
        [agent.updates for agent in agents],
        [rating.value for rating in rated],
        style.get_series_color(0),
        text=[f"snapshot {agent.round}" for agent in agents],
        error_y={
            "array": [rating.high - rating.value for rating in rated],
            "arrayminus": [rating.value - rating.low for rating in rated],
            "thickness": 1,
        },
        mode="lines+markers",
        **style.format_hover("%{text}: %{y:,.4~r} after %{x:,} updates"),
    )
    shapes = [
        style.create_threshold_line(rating.value, style.escape_label(member.name), "bottom")
        for member in table.list_members()
        if member.kind in ("random", "fixed") and (rating := ratings.get(member.member_id))
    ]
    x_axis = style.create_axis("updates", rangemode="tozero")
    return style.create_figure([line], x_axis, {}, shapes=shapes)


def format_interval(estimate: Estimate) -> str:
    low, high = (format_number(estimate.mean + z * estimate.error, 3) for z in (-Z_95, Z_95))
    return f"95% interval {low} to {high}"
