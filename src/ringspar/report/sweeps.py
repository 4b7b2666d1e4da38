"""A sweep as a heatmap, or as a line if it has one parameter."""

import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ringspar.config.coercion import flatten_settings
from ringspar.config.model import Config
from ringspar.config.options import format_choice
from ringspar.core.initial_conditions import SCORED_REGION
from ringspar.core.score_text import format_number, format_percent
from ringspar.errors import RingsparError
from ringspar.evaluation.sweep.results import Axis, Cell, Measure, Sweep
from ringspar.report import style
from ringspar.report.style import Json, create_axis, create_figure
from ringspar.scenarios.gymnasium_scenario import OPTIONS_PREFIX
from ringspar.scenarios.registry import load_scenario

_MAX_TICKS = 12


class TrainingRange(NamedTuple):
    """The values of an axis that the run was trained and scored on."""

    text: str
    intervals: list[tuple[float, float]]  # of numbers; a single value has equal ends
    contains: list[bool]  # for each of the axis's values


type TrainingRanges = Sequence[TrainingRange | None]  # by axis; None if the run leaves it unset


def list_training_ranges(sweep: Sweep, config: Config) -> TrainingRanges:
    return [_find_training_range(axis, config) for axis in sweep.axes]


def plot_sweep(sweep: Sweep, measure: Measure, ranges: TrainingRanges) -> Json:
    return (_plot_line if len(sweep.axes) == 1 else _plot_heatmap)(sweep, measure, ranges)


def _find_training_range(axis: Axis, config: Config) -> TrainingRange | None:
    try:
        space = load_scenario(config).spec.initial_conditions
    except RingsparError:  # the score reports the cause
        return None
    if (name := axis.name.removeprefix(OPTIONS_PREFIX)) in space.choices:
        return _describe_choices(axis, space.choices[name])
    if name not in space.names:
        match dict(flatten_settings(config.model_dump(mode="json"), "")).get(axis.name):
            case [int() | float() as low, int() | float() as high]:
                return _describe_interval(axis, low, high)
            case bool() | int() | float() | str() as value:
                return _describe_choices(axis, [value])
        return None
    region, column = space.regions[SCORED_REGION], space.names.index(name)
    bounds = [region.low[column], region.high[column]]
    for group in space.categoricals:
        if name in group.names:
            bounds = [row[group.names.index(name)] for row in group.values]
    return _describe_interval(axis, min(bounds), max(bounds))


def _describe_interval(axis: Axis, low: float, high: float) -> TrainingRange:
    text = " to ".join(map(format_number, dict.fromkeys((low, high))))
    contains = [isinstance(value, int | float) and low <= value <= high for value in axis.values]
    return TrainingRange(f"{axis.name} is {text}", [(low, high)], contains)


def _describe_choices(axis: Axis, choices: Sequence[Any]) -> TrainingRange:
    numbers = [choice for choice in choices if _is_number(choice)]
    labels = (format_number(item) if _is_number(item) else format_choice(item) for item in choices)
    text = textwrap.shorten(" or ".join(labels), 80, placeholder="...")
    contains = [value in choices for value in axis.values]
    return TrainingRange(f"{axis.name} is {text}", [(item, item) for item in numbers], contains)


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _list_cell_spans(axis: Axis, trained: TrainingRange | None) -> list[tuple[float, float]]:
    """On an index axis: each run of adjacent cells in the training range."""
    flags = np.array(trained.contains if trained else [True] * len(axis.values), np.int64)
    edges = np.flatnonzero(np.diff(flags, prepend=0, append=0)) - 0.5
    return list(map(tuple, edges.reshape(-1, 2).tolist()))


def _plot_heatmap(sweep: Sweep, measure: Measure, ranges: TrainingRanges) -> Json:
    x_labels, y_labels = (axis.labels for axis in sweep.axes)
    is_rate = measure == "success_rate"
    hover = [
        [_describe_cell(sweep, measure, cell, x, y) for x, cell in zip(x_labels, row, strict=True)]
        for y, row in zip(y_labels, sweep.rows, strict=True)
    ]
    estimates = [[sweep.get_estimate(cell, measure) for cell in row] for row in sweep.rows]
    values = [[estimate.value if estimate else None for estimate in row] for row in estimates]
    options = style.create_colorbar(is_rate=is_rate)
    if max(len(x_labels), len(y_labels)) <= _MAX_TICKS:
        texts = [[_format_value(value, measure, 3) for value in row] for row in values]
        options |= {"showscale": False, "text": texts, "texttemplate": "%{text}"}
    heatmap = style.create_heatmap(values, hovertext=hover, hoverinfo="text", **options)
    invalid = [
        (x, y, hover[y][x])
        for y, row in enumerate(sweep.rows)
        for x, cell in enumerate(row)
        if cell.impossible
    ]
    x_spans, y_spans = map(_list_cell_spans, sweep.axes, ranges, strict=True)
    outlines = [style.create_outline(*x, *y, style.HEATMAP_BLUE) for x in x_spans for y in y_spans]
    x_axis, y_axis = (_create_index_axis(axis) | {"showgrid": False} for axis in sweep.axes)
    traces = [heatmap, *_mark_invalid(invalid)]
    return create_figure(traces, x_axis, y_axis, shapes=outlines if any(ranges) else [])


def _plot_line(sweep: Sweep, measure: Measure, ranges: TrainingRanges) -> Json:
    [axis], [trained] = sweep.axes, ranges
    is_numeric = all(map(_is_number, axis.values))
    positions: Any = axis.values if is_numeric else range(len(axis.values))
    points = [
        (x, sweep.get_estimate(cell, measure), _describe_cell(sweep, measure, cell, label))
        for x, label, cell in zip(positions, axis.labels, sweep.cells, strict=True)
    ]
    x, estimates, hover = zip(*sorted(points, key=lambda point: point[0]), strict=True)
    rows = [(item.value, item.low, item.high) if item else (np.nan,) * 3 for item in estimates]
    values, lows, highs = zip(*rows, strict=True)
    line = style.create_line(x, values, style.GOOD) | {
        "mode": "lines+markers" if is_numeric else "markers",
        "hovertext": hover,
        "hoverinfo": "text",
        "marker": {"color": style.GOOD, "size": 7},
        "error_y": style.create_error_bars(values, lows, highs, style.GOOD),
    }
    # Invalid cells get their own y axis, or they would read as the lowest score.
    invalid = [(x, 0, text) for x, estimate, text in points if not estimate]
    x_axis = create_axis(axis.name) if is_numeric else _create_index_axis(axis)
    y_axis = create_axis(measure.replace("_", " "), domain=[0.07 if invalid else 0, 1])
    if measure == "success_rate":
        y_axis |= {"tickformat": ".0%", "range": [-0.05, 1.05]}
    spans = trained and (trained.intervals if is_numeric else _list_cell_spans(axis, trained))
    return create_figure(
        [line, *_mark_invalid(invalid, yaxis="y2")],
        x_axis | {"anchor": "y2" if invalid else "y"},
        y_axis,
        yaxis2={"domain": [0, 0.06], "visible": False},
        shapes=[style.create_shaded_range(*span, style.SERIES[0]) for span in spans or ()],
    )


def _mark_invalid(points: list[Any], **options: Any) -> list[Json]:
    if not points:
        return []
    x, y, text = zip(*points, strict=True)
    return [style.create_markers(x, y, "%{text}", style.MUTED, "x", text=text, **options)]


def _create_index_axis(axis: Axis) -> Json:
    """Cells are at 0, 1, 2..., so that uneven or non-numeric values get equal sizes."""
    count, labels = len(axis.values), axis.labels
    ticks = list(range(0, count, 1 + (count - 1) // _MAX_TICKS))
    texts = [style.escape_label(labels[tick][:24]) for tick in ticks]
    options = {"range": [-0.55, count - 0.45], "ticklabeloverflow": "allow"}
    return create_axis(axis.name, tickvals=ticks, ticktext=texts, **options)


def _format_value(value: float | None, measure: Measure, digits: int = 4) -> str:
    if value is None:
        return ""
    return format_percent(value) if measure == "success_rate" else format_number(value, digits)


def _describe_cell(sweep: Sweep, measure: Measure, cell: Cell, *labels: str) -> str:
    lines = [f"{axis.name} = {label}"[:60] for axis, label in zip(sweep.axes, labels, strict=True)]
    if estimate := sweep.get_estimate(cell, measure):
        value, low, high = (_format_value(number, measure) for _, number in estimate)
        lines.append(f"{value} ({low} to {high})")
    else:
        lines += textwrap.wrap(f"cannot be played: {cell.impossible}", 48)
    return "<br>".join(map(style.escape_label, lines))
