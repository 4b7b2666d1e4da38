"""Summarizes a match's episodes as a cell of the payoff table."""

from collections.abc import Sequence

import numpy as np

from ringspar.core.episodes import Ending, Episodes, compute_standard_error, drop_missing
from ringspar.core.metrics import get_return_metric
from ringspar.league.table import Cell, Estimate


def summarize_cell(
    episodes: Episodes, sides: Sequence[str], side: str, opponent_id: int, opponent_sides: list[str]
) -> Cell | None:
    """None if a side has no return. A faulted episode is a loss, and has no return.

    The main side wins if it reports success. Without such a report, the higher return wins.
    """
    main, *others = sides
    is_faulted = episodes.endings == Ending.FAULTED
    columns = {main: np.where(is_faulted, np.nan, episodes.returns)}
    columns |= {name: episodes.get_metric(get_return_metric(name)) for name in others}
    samples = {name: drop_missing(column) for name, column in columns.items()}
    if not all(map(len, samples.values())):
        return None
    opponent_returns = np.max([columns[name] for name in opponent_sides or [side]], axis=0)
    is_win, is_draw = columns[side] > opponent_returns, columns[side] == opponent_returns
    is_reported, is_success = ~np.isnan(episodes.success), episodes.success == 1
    is_draw &= ~is_success & bool(opponent_sides)
    if side == main:
        is_win = np.where(is_reported, is_success, is_win)
    elif opponent_sides == [main]:
        is_shared = is_success & (columns[side] == opponent_returns)  # in a cooperative game
        is_win = np.where(is_reported, is_shared | ~(is_success | is_draw | is_faulted), is_win)
    return Cell(
        opponent_id=opponent_id,
        side=side,
        opponent_sides=opponent_sides,
        episodes=episodes.size,
        wins=int(is_win.sum()),
        draws=int(is_draw.sum()),
        returns={
            name: Estimate(mean=values.mean(), error=compute_standard_error(values))
            for name, values in samples.items()
        },
    )
