"""The learning curves, the histogram of returns and the league's results."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ringspar.config.model import Config
from ringspar.core.arrays import Doubles
from ringspar.core.intervals import Interval
from ringspar.core.score_text import format_title
from ringspar.league.table import LeagueTable
from ringspar.report import style
from ringspar.report.style import Json, create_axis, create_figure, format_hover
from ringspar.report.summary import format_direction, sort_metric_names
from ringspar.status import CurvePoint

_MAX_MARKERS = 120


def assign_worker_colors(curve: list[CurvePoint]) -> dict[str, str]:
    workers = sorted({point.worker_id for point in curve}, key=lambda name: (len(name), name))
    return {worker: style.get_series_color(index) for index, worker in enumerate(workers)}


def plot_learning_curves(
    curve: list[CurvePoint], config: Config, hidden_metrics: set[str], selected_updates: int | None
) -> Iterator[tuple[str, str, Json]]:
    """The title, note and figure of each. `selected_updates` are the reported policy's."""
    scores, target = [point.score for point in curve], config.target
    shapes = _mark_selected_checkpoint(curve, selected_updates)
    for name in ("success_rate", "mean_return"):
        values, is_rate = [getattr(score, name) for score in scores], name == "success_rate"
        if any(value is not None for value in values):
            bounds = [item.success_interval if is_rate else item.return_interval for item in scores]
            figure = _plot_curve(curve, values, bounds, getattr(target, name), is_rate=is_rate)
            figure["layout"]["shapes"] += shapes
            yield format_title(name), "", figure
    names = {name for score in scores for name in score.metrics} - hidden_metrics
    for name in sort_metric_names(names, config):
        values = [score.metrics.get(name) for score in scores]
        threshold = target.metric_thresholds.get(name)
        figure = _plot_curve(curve, values, [None] * len(curve), threshold, is_rate=False)
        figure["layout"]["shapes"] += shapes
        yield format_title(name), format_direction(name, config), figure


def _mark_selected_checkpoint(curve: list[CurvePoint], updates: int | None) -> list[Json]:
    """A checkpoint does not record its time, so that is interpolated from its update count."""
    if updates is None or not curve:
        return []
    first_seconds = {0: 0.0} | {point.updates: point.train_seconds for point in reversed(curve)}
    counts, seconds = zip(*sorted(first_seconds.items()), strict=True)
    x = float(np.interp(updates, counts, seconds))
    is_late = 2 * x > max(point.train_seconds for point in curve)
    label = {"text": "selected", "textposition": "start", "textangle": 0, "font": {"size": 11}}
    return [
        {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
        | {"line": {"color": style.TEXT, "width": 1.5, "dash": "dot"}}
        | {"label": label | {"xanchor": "right" if is_late else "left", "yanchor": "bottom"}}
    ]


def _plot_curve(
    curve: list[CurvePoint],
    values: list[float | None],
    intervals: Sequence[Interval | None],
    target: float | None,
    *,
    is_rate: bool,
) -> Json:
    hover = format_hover(f"%{{y:{'.1%' if is_rate else ',.5~r'}}} at %{{x:.1f}} s<br>%{{text}}")
    rows = defaultdict(list)
    for point, value, interval in zip(curve, values, intervals, strict=True):
        if value is not None:
            label = (
                f"{style.escape_label(point.worker_id)}, {point.score.episodes:,} episodes"
                f"<br>{point.updates:,} updates, {point.env_steps:,} steps"
            )
            low, high = interval or (value, value)
            rows[point.worker_id].append((point.train_seconds, value, low, high, label))
    bands, lines, colors = [], [], assign_worker_colors(curve)
    for worker, points in rows.items():
        x, y, lows, highs, text = zip(*points, strict=True)
        line = style.create_line(x, y, colors[worker], text=text, **hover)
        markers = {"mode": "lines+markers", "marker": {"size": 4}}
        lines.append(line | markers if len(x) <= _MAX_MARKERS else line)
        if len(x) > 1 and lows != highs:
            bands.append(style.create_band(x, lows, highs, colors[worker]))
    seconds = max(point.train_seconds for point in curve)
    known = [value for value in values if value is not None]
    # The label goes on the side of its line where the data are, so that it is not clipped.
    anchor = "top" if 2 * (target or 0) > min(known) + max(known) else "bottom"
    # The interval of a few episodes can be far wider than the curve, so it may not set the range.
    low, high = (select(known if target is None else [*known, target]) for select in (min, max))
    margin = 0.12 * (high - low)
    y_axis: Json = {"range": [low - margin, high + margin]} if margin else {}
    return create_figure(
        bands + lines,
        create_axis("seconds of training", range=[0, 1.03 * seconds]),
        {"tickformat": ".0%", "range": [-0.03, 1.03]} if is_rate else y_axis,
        shapes=[] if target is None else [style.create_threshold_line(target, "target", anchor)],
    )


def plot_returns(returns: Doubles) -> Json:
    hover = format_hover("%{y} with a return of %{x}")
    bars = {"type": "histogram", "x": returns, "nbinsx": 30} | hover
    return create_figure([bars], create_axis("return"), create_axis("episodes"), bargap=0.08)


def plot_league(table: LeagueTable) -> Json:
    heatmap = style.create_heatmap(
        [[agent.get_win_rate(opponent) for agent in table.agents] for opponent in table.opponents],
        x=[f"{agent.updates:,}" for agent in table.agents],
        y=[style.escape_label(opponent.name) for opponent in table.opponents],
        texttemplate="%{z:.0%}",
        **format_hover("after %{x} updates, won %{z:.0%} against %{y}"),
    )
    return create_figure(
        [heatmap | {"zmin": 0, "zmax": 1}],
        create_axis("past agents, by update count", type="category", showgrid=False),
        create_axis(type="category", autorange="reversed", showgrid=False),
    )
