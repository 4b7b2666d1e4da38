"""The comparison's curves and final scores. A trace's `meta` is the index of its entry."""

from collections.abc import Iterator, Sequence

import numpy as np

from ringspar.core.arrays import Doubles
from ringspar.core.score_text import format_measure_name
from ringspar.report import style
from ringspar.report.comparison.curves import Line, compute_band
from ringspar.report.comparison.entries import Entry
from ringspar.report.style import Json, create_axis, create_figure, format_hover
from ringspar.runs.seed_summary import SUCCESS_RATE

AXIS_TITLES = {"train_seconds": "seconds of training", "env_steps": "environment steps"}
MAX_SEED_LINES = 10  # for each entry
_DASHES = (("solid", "solid"), ("dash", "dashed"), ("dot", "dotted"))  # in Plotly and in CSS
_MAX_TICK_LENGTH = 16
_RANGE_MARGIN = 0.06


def get_line_style(index: int) -> tuple[str, str, str]:
    """The color, Plotly dash and CSS border style of an entry."""
    return style.get_series_color(index), *_DASHES[index // len(style.SERIES) % len(_DASHES)]


def plot_curves(entries: Sequence[Entry], measure: str, axis: str) -> Json:
    key = measure, axis
    lines = [[curves[key] for curves in entry.curves if key in curves] for entry in entries]
    traces = [
        trace | {"meta": index}
        for index, entry in enumerate(entries)
        for trace in _create_curve_traces(entry.label, index, lines[index], measure)
    ]
    # The band of a few seeds can be several times as wide as the range of the scores.
    values = np.concatenate([line.y for entry_lines in lines for line in entry_lines])
    margin = _RANGE_MARGIN * (np.ptp(values) or 1)
    limits = [values.min() - margin, values.max() + margin]
    x_axis = create_axis(AXIS_TITLES[axis], rangemode="tozero", minexponent=3)
    return create_figure(traces, x_axis, _create_measure_axis(measure, range=limits))


def plot_final_scores(entries: Sequence[Entry], measure: str) -> Json:
    traces = []
    for index, entry in enumerate(entries):
        if not (estimate := entry.summary.measures.get(measure)):
            continue
        color, value = style.get_series_color(index), f"%{{x:{_get_number_format(measure)}}}"
        name = style.escape_label(entry.label)
        texts = [
            f"{name}, seed {run.seed}"
            for run in entry.summary.runs
            if run.is_counted and measure in run.get_measures()
        ]
        hover, y = f"{value}<br>%{{text}}", [index] * len(texts)
        if estimate.interval:
            traces.append(style.create_line(estimate.interval, y[:2], color, hoverinfo="skip"))
            mean = [estimate.mean], y[:1], hover, color, "line-ns-open", 20
            traces.append(style.create_markers(*mean, text=[f"{name}, mean"]))
        markers = style.create_markers(estimate.values, y, hover, color, "circle", text=texts)
        traces.append(markers | {"opacity": 0.65})
    labels = [style.escape_label(_shorten_label(entry.label)) for entry in entries]
    ticks: Json = {"tickvals": list(range(len(entries))), "ticktext": labels}
    y_axis = create_axis(range=[len(entries) - 0.5, -0.5], fixedrange=True, **ticks)
    return create_figure(
        traces, _create_measure_axis(measure, format_measure_name(measure)), y_axis
    )


def _create_curve_traces(
    label: str, index: int, lines: Sequence[Line], measure: str
) -> Iterator[Json]:
    color, dash, _ = get_line_style(index)
    hover = format_hover(f"%{{y:{_get_number_format(measure)}}} at %{{x:,.4~r}}<br>%{{text}}")
    hover["text"] = style.escape_label(label)

    def create_trace(x: Doubles, y: Doubles, width: float) -> Json:
        trace = style.create_line(_round_values(x), _round_values(y), color, width)
        trace["line"]["dash"] = dash
        return trace | ({"mode": "markers", "marker": {"color": color}} if x.size == 1 else {})

    if not (band := compute_band(lines)):
        yield from (create_trace(*line, 2) | hover for line in lines[:MAX_SEED_LINES])
        return
    bounds = np.array([band.mean - band.half_width, band.mean + band.half_width])
    low, high = map(_round_values, bounds.clip(0, 1) if measure == SUCCESS_RATE else bounds)
    yield style.create_band(_round_values(band.x), low, high, color)
    for line in lines[:MAX_SEED_LINES]:
        yield create_trace(*line, 1) | {"opacity": 0.35, "hoverinfo": "skip"}
    yield create_trace(band.x, band.mean, 2.5) | hover


def _create_measure_axis(measure: str, title: str = "", **options: object) -> Json:
    tick_format = {"tickformat": ".3~%"} if measure == SUCCESS_RATE else {}
    return create_axis(title, **options, **tick_format)


def _get_number_format(measure: str) -> str:
    return ".1%" if measure == SUCCESS_RATE else ",.4~r"


def _round_values(values: Doubles) -> list[float]:
    """Halves the size of the JSON."""
    return [float(f"{value:.6g}") for value in values.tolist()]


def _shorten_label(label: str) -> str:
    half = _MAX_TICK_LENGTH // 2
    return label if len(label) <= _MAX_TICK_LENGTH else f"{label[: half - 1]}…{label[-half:]}"
