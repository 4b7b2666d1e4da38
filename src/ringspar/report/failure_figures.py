"""The figures of the failure analysis: each score over each initial condition."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ringspar.core.intervals import Interval
from ringspar.core.score_text import format_number, format_percent, format_title
from ringspar.evaluation.analysis.dimensions import Dimension
from ringspar.evaluation.analysis.failures import FailureAnalysis
from ringspar.evaluation.constraints import Constraint, list_choice_labels
from ringspar.report import style
from ringspar.report.style import Json, create_axis, create_figure
from ringspar.report.summary import format_direction, sort_metric_names
from ringspar.status import ScoreStatus

_MAX_VISIBLE_DIMENSIONS = 4
_MAX_METRIC_FIGURES = 512  # bounds the page's size
_MIN_EPISODES_PER_CELL = 8  # on average; a map with fewer shows mostly noise
_MAX_LABEL_LENGTH = 16


class ProfileGroup(NamedTuple):
    title: str
    note: str
    figures: list[tuple[str, Json]]  # with the initial condition's name


class _Point(NamedTuple):
    value: float
    interval: Interval | None
    episode_count: int


def list_profile_groups(analysis: FailureAnalysis, hidden_metrics: set[str]) -> list[ProfileGroup]:
    """The first has the analysis's measure, over the initial conditions of greatest effect."""
    if not (dimensions := analysis.dimensions):
        return []
    scores = list(map(analysis.score_bins, dimensions))

    def create_group(name: str, dimension_count: int | None, *, is_metric: bool) -> ProfileGroup:
        is_rate = name == "success_rate" and not is_metric
        rows = [[_get_point(score, name, is_metric=is_metric) for score in row] for row in scores]
        y_axis = _create_shared_axis(rows[:dimension_count], is_rate=is_rate)
        figures = [
            (dimension.name, _plot_profile(analysis, dimension, row, y_axis, is_rate=is_rate))
            for dimension, row in zip(dimensions[:dimension_count], rows, strict=False)
        ]
        notes = [format_direction(name, analysis.config) if is_metric else ""]
        if len(figures) < len(dimensions):
            notes.append(f"the first {len(figures)} of {len(dimensions)} initial conditions")
        return ProfileGroup(format_title(name), "; ".join(filter(None, notes)), figures)

    has_success = analysis.score.success_rate is not None
    measures = dict.fromkeys([analysis.measure, *["success_rate"] * has_success, "mean_return"])
    main, *groups = (create_group(name, None, is_metric=False) for name in measures)
    if others := main.figures[_MAX_VISIBLE_DIMENSIONS:]:
        groups.insert(0, ProfileGroup(main.title, f"{len(others)} more initial conditions", others))
    names = sort_metric_names(analysis.score.metrics.keys() - hidden_metrics, analysis.config)
    groups += [
        create_group(name, _MAX_METRIC_FIGURES // len(names), is_metric=True) for name in names
    ]
    return [main._replace(figures=main.figures[:_MAX_VISIBLE_DIMENSIONS]), *groups]


def plot_region_map(analysis: FailureAnalysis) -> Json | None:
    """The measure over the weakest region's two initial conditions, if it has two."""
    region = analysis.region
    if not (region and region.is_weaker and len(region.constraints) == 2):
        return None
    by_column = {dimension.column: dimension for dimension in analysis.dimensions}
    dimensions = [by_column[constraint.column] for constraint in region.constraints]
    x_bins, y_bins = (dimension.assign_bins(analysis.parameters) for dimension in dimensions)
    sums, counts = np.zeros((2, len(dimensions[1].bins), len(dimensions[0].bins)))
    if analysis.episodes.size < _MIN_EPISODES_PER_CELL * counts.size:
        return None
    np.add.at(sums, (y_bins, x_bins), analysis.get_values(analysis.episodes))
    np.add.at(counts, (y_bins, x_bins), 1)
    is_rate = analysis.measure == "success_rate"
    x_edges, y_edges = (
        [*(low for low, _ in spans), spans[-1][1]] for spans in map(_list_extents, dimensions)
    )
    heatmap = style.create_heatmap(
        (sums / np.where(counts, counts, np.nan)).tolist(),
        x=x_edges,
        y=y_edges,
        customdata=counts.tolist(),
        **style.create_colorbar(is_rate=is_rate),
        **style.format_hover(f"%{{z:{'.0%' if is_rate else ',.4~r'}}} in %{{customdata}} episodes"),
    )
    (x0, x1), (y0, y1) = map(_get_extent, dimensions, region.constraints, strict=True)
    outline = style.create_outline(x0, x1, y0, y1, style.HEATMAP_RED)
    x_axis, y_axis = (
        _create_dimension_axis(analysis, dimension, dimension.name) | {"showgrid": False}
        for dimension in dimensions
    )
    return create_figure([heatmap], x_axis, y_axis, shapes=[outline])


def _get_point(score: ScoreStatus | None, name: str, *, is_metric: bool) -> _Point | None:
    if not score or (is_metric and name not in score.metrics):
        return None
    if is_metric:
        return _Point(score.metrics[name], None, score.metric_episodes[name])
    interval = score.success_interval if name == "success_rate" else score.return_interval
    return _Point(getattr(score, name), interval, score.episodes)


def _create_shared_axis(rows: list[list[_Point | None]], *, is_rate: bool) -> Json:
    """One range for a group's figures, so that noise does not look like an effect."""
    if is_rate:
        return {"tickformat": ".0%", "range": [-0.03, 1.03]}
    ends = [
        end for row in rows for point in row if point for end in point.interval or [point.value]
    ]
    margin = 0.06 * (max(ends) - min(ends)) if ends else 0
    return {"range": [min(ends) - margin, max(ends) + margin]} if margin else {}


def _plot_profile(
    analysis: FailureAnalysis,
    dimension: Dimension,
    points: list[_Point | None],
    y_axis: Json,
    *,
    is_rate: bool,
) -> Json:
    format_value: Any = format_percent if is_rate else format_number
    labels = _list_bin_labels(analysis, dimension)
    known = [(index, point) for index, point in enumerate(points) if point]
    intervals = [point.interval or (point.value, point.value) for _, point in known]
    values, (lows, highs) = (
        np.array([point.value for _, point in known]),
        np.reshape(intervals, (-1, 2)).T,
    )
    line = style.create_line(
        np.mean(_list_extents(dimension), axis=1)[[index for index, _ in known]].tolist(),
        values.tolist(),
        style.SERIES[0],
        mode="lines+markers" if dimension.is_ordered else "markers",
        marker={"size": 6, "color": style.SERIES[0]},
        error_y=style.create_error_bars(values, lows, highs, style.SERIES[0]),
        hoverinfo="text",
        hovertext=[
            f"{labels[index]}<br>{format_value(point.value)} in {point.episode_count:,} episodes"
            for index, point in known
        ],
    )
    region = analysis.region
    shapes = [
        style.create_shaded_range(*_get_extent(dimension, constraint), style.BAD)
        for constraint in (region.constraints if region and region.is_weaker else ())
        if constraint.column == dimension.column
    ]
    return create_figure([line], _create_dimension_axis(analysis, dimension), y_axis, shapes=shapes)


def _list_extents(dimension: Dimension) -> list[tuple[float, float]]:
    """Each bin's interval on an axis. Discrete values are at its center, with no gap between."""
    bins = dimension.bins
    edges = [(high + low) / 2 for (_, high), (low, _) in pairwise(bins)]
    first, last = bins[0][0] - (edges[0] - bins[0][1]), bins[-1][1] + (bins[-1][0] - edges[-1])
    return list(pairwise([first, *edges, last]))


def _get_extent(dimension: Dimension, constraint: Constraint) -> tuple[float, float]:
    (lows, highs), extents = zip(*dimension.bins, strict=True), _list_extents(dimension)
    return extents[lows.index(constraint.low)][0], extents[highs.index(constraint.high)][1]


def _list_bin_labels(analysis: FailureAnalysis, dimension: Dimension) -> list[str]:
    if dimension.is_ordered:
        ends = (dict.fromkeys(bounds) for bounds in dimension.bins)
        return [" to ".join(format_number(end, 12) for end in bounds) for bounds in ends]
    labels = list_choice_labels(analysis.space, dimension.name)
    return [style.escape_label(labels[int(low)][:_MAX_LABEL_LENGTH]) for low, _ in dimension.bins]


def _create_dimension_axis(
    analysis: FailureAnalysis, dimension: Dimension, title: str = ""
) -> Json:
    extents = _list_extents(dimension)
    axis = create_axis(title, range=[extents[0][0], extents[-1][1]])
    if all(low == high for low, high in dimension.bins):
        ticks = [low for low, _ in dimension.bins]
        axis |= {"tickvals": ticks, "ticktext": _list_bin_labels(analysis, dimension)}
    return axis
